// The kernels behind fastnn.ops.
#include <pybind11/stl.h>

#include <algorithm>

#include "bindings/gpu.h"
#include "bindings/shortcut.h"
#include "core/operator.h"

namespace fastnn::bindings {
namespace {

using namespace pybind11::literals;
using Optional = std::optional<py::array>;

/// Handing the GIL over costs more than a small kernel takes. A GPU's other callers may need it.
template <class Body>
void run_kernel(const Gpu* gpu, double work, const Body& body) {
  work < 1e5 && !gpu ? body() : without_gil(body);
}

/// The object, if kernels can use it in place as a contiguous array of this dtype and shape.
Optional plain_array(py::handle object, Dtype dtype, std::span<const Index> shape) {
  Optional array = real_array(object);
  if (array && float_dtype(*array) == dtype && is_contiguous(*array) &&
      std::ranges::equal(shape_of(*array), shape)) {
    return array;
  }
  return {};
}

/// A new array if `out` is None, or else `out`, if kernels can write straight to it.
Optional result_array(py::handle out, Dtype dtype, std::span<const Index> shape) {
  if (out.is_none()) return empty(dtype, shape);
  Optional array = plain_array(out, dtype, shape);
  return array && array->writeable() ? array : Optional{};
}

/// Whether the stretches of memory that the two span are separate.
bool lie_apart(const py::array& a, const py::array& b) {
  const auto span_of = [](const py::array& array) {
    const auto start = reinterpret_cast<Index>(array.data());
    Range bytes{start, start + array.itemsize()};
    for (Index axis = 0; axis < array.ndim(); ++axis) {
      const Index reach = (array.shape(axis) - 1) * array.strides(axis);
      (reach < 0 ? bytes.begin : bytes.end) += reach;
    }
    return bytes;
  };
  const Range first = span_of(a), second = span_of(b);
  return first.end <= second.begin || second.end <= first.begin || !a.size() || !b.size();
}

/// In elements. An axis of one entry may have any stride in NumPy, and gets `if_single` here.
Index stride_of(const py::array& array, Index axis, Dtype dtype, Index if_single) {
  return array.shape()[axis] == 1 ? if_single : array.strides()[axis] / size_of(dtype);
}

FASTNN_INLINE Matmul::Operand operand_of(const py::array& array, Dtype dtype) {
  const Index rank = array.ndim();
  return {
      array.data(), stride_of(array, rank - 2, dtype, 1), stride_of(array, rank - 1, dtype, 1), {}};
}

/// Broadcasts an operand's leading axes into those of the product. False if they do not fit.
bool broadcast(const py::array& array, Dtype dtype, Shape& leading, Shape& strides) {
  const Index count = array.ndim() - 2;
  strides.resize(leading.size());
  for (Index axis = 0; axis < count; ++axis) {
    const Index at = std::ssize(leading) - count + axis, size = array.shape(axis);
    if (leading[at] != 1 && size != 1 && leading[at] != size) return false;
    if (size != 1) leading[at] = size;
    strides[at] = stride_of(array, axis, dtype, 0);
  }
  return true;
}

py::object matmul(const Gpu* gpu, py::handle left, py::handle right, py::handle addend,
                  py::handle out) {
  constexpr Index kMostAxes = 64;  // NumPy's limit
  const Optional a = real_array(left), b = real_array(right);
  const auto dtype = a && b ? float_dtype(*a) : std::nullopt;
  if (!dtype || float_dtype(*b) != dtype || a->ndim() < 2 || b->ndim() < 2) return py::none();
  const auto m_k = shape_of(*a).last<2>(), k_n = shape_of(*b).last<2>();
  const Optional bias = addend.is_none() ? Optional{} : plain_array(addend, *dtype, k_n.last(1));
  if (m_k[1] != k_n[0] || !(bias || addend.is_none())) return py::none();
  Matmul product{*dtype,
                 {},
                 m_k[0],
                 m_k[1],
                 k_n[1],
                 operand_of(*a, *dtype),
                 operand_of(*b, *dtype),
                 bias ? bias->data() : nullptr,
                 nullptr};
  const size_t rank = greater(a->ndim(), b->ndim());
  if (rank > 2) {
    product.leading.assign(rank - 2, 1);
    if (!broadcast(*a, *dtype, product.leading, product.a.leading_strides) ||
        !broadcast(*b, *dtype, product.leading, product.b.leading_strides)) {
      return py::none();
    }
  }

  std::array<Index, kMostAxes> shape;
  std::ranges::copy(product.leading, shape.begin());
  shape[rank - 2] = product.rows;
  shape[rank - 1] = product.columns;
  Optional c = result_array(out, *dtype, {shape.data(), rank});
  if (!c) return py::none();
  if (!out.is_none() &&
      !(lie_apart(*c, *a) && lie_apart(*c, *b) && (!bias || lie_apart(*c, *bias))))
    return py::none();
  product.c = c->mutable_data();
  run_kernel(gpu, static_cast<double>(c->size()) * static_cast<double>(product.depth) / 4,
             [&] { backend_of(gpu).matmul(product); });
  return *std::move(c);
}

py::object relu(const Gpu* gpu, py::handle input, py::handle gradient, py::handle out) {
  const Optional x = real_array(input);
  const auto dtype = x ? float_dtype(*x) : std::nullopt;
  if (!dtype || !is_contiguous(*x)) return py::none();
  const Optional dy = gradient.is_none() ? Optional{} : plain_array(gradient, *dtype, shape_of(*x));
  if (!dy && !gradient.is_none()) return py::none();
  Optional y = result_array(out, *dtype, shape_of(*x));
  if (!y || !(out.is_none() || y->data() == x->data() || lie_apart(*y, *x))) return py::none();

  const Index size = x->size();
  const void* const values = x->data();
  const void* const slopes = dy ? dy->data() : nullptr;
  void* const results = y->mutable_data();
  run_kernel(gpu, static_cast<double>(size),
             [&] { backend_of(gpu).relu(*dtype, values, slopes, results, size); });
  return *std::move(y);
}

py::object plain_matmul(PyObject* const* a_b) {
  return matmul(nullptr, a_b[0], a_b[1], Py_None, Py_None);
}
py::object plain_relu(PyObject* const* x) { return relu(nullptr, x[0], Py_None, Py_None); }

/// A kernel's binding for NumPy arrays.
template <class... Arrays>
auto on_cpu(py::object (*kernel)(const Gpu*, Arrays...)) {
  return [kernel](Arrays... arrays) { return kernel(nullptr, arrays...); };
}

/// The same for CuPy arrays, of which the last is `out`.
template <class... Arrays>
auto on_gpu(py::object (*kernel)(const Gpu*, Arrays...)) {
  return [kernel](const Gpu& gpu, Arrays... arrays) {
    require(!std::array{arrays...}.back().is_none(),
            "a kernel on the GPU needs an array for its result");
    const auto header = [](py::handle array) -> py::object {
      return array.is_none() ? py::none() : py::object(header_of(array));
    };
    require(!kernel(&gpu, header(arrays)...).is_none(), "the GPU cannot use these arrays in place");
  };
}

Index rows_of(const py::array& x) { return x.ndim() > 0 ? x.shape(0) : 0; }

void forward(const Operator& op, py::handle given, const std::vector<py::object>& parameters,
             py::handle out) {
  const Graph& graph = op.graph();
  const py::array x = header_of(given);
  const Index rows = rows_of(x);
  require(parameters.size() == graph.parameters.size(), "expected ", graph.parameters.size(),
          " parameters");
  std::array<const void*, 2> values{};
  for (size_t i = 0; i < parameters.size(); ++i) {
    values[i] =
        plain_data(header_of(parameters[i]), graph.dtype, graph.parameters[i].matrices.size());
  }
  const void* const input = plain_data(x, graph.dtype, rows * graph.size(0));
  void* const output = writable_data(header_of(out), graph.dtype, rows * graph.size(1));
  without_gil([&] { op.forward(rows, input, values, output); });
}

std::vector<py::object> backward(const Operator& op, py::handle dy, py::handle given,
                                 const std::optional<py::object>& weight) {
  const Graph& graph = op.graph();
  const py::array x = header_of(given);
  const Index rows = rows_of(x);
  require(weight.has_value() != graph.parameters.empty(),
          "pass a weight exactly if the layer has one");
  const void* const slopes = plain_data(header_of(dy), graph.dtype, rows * graph.size(1));
  const void* const input = plain_data(x, graph.dtype, rows * graph.size(0));
  const void* const values =
      weight ? plain_data(header_of(*weight), graph.dtype, graph.parameters[0].matrices.size())
             : nullptr;
  std::vector<py::object> results{empty_beside(given, graph.dtype, shape_of(x))};
  std::array<void*, 2> gradients{};
  for (size_t i = 0; i < graph.parameters.size(); ++i) {
    results.push_back(empty_beside(given, graph.dtype, graph.parameters[i].shape));
    gradients[i] = header_of(results.back()).mutable_data();
  }
  void* const dx = header_of(results[0]).mutable_data();
  without_gil([&] { op.backward(rows, slopes, input, values, dx, gradients); });
  return results;
}

}  // namespace

void bind_kernels(py::module_& module) {
  module.def("matmul", on_cpu(matmul));
  module.def("relu", on_cpu(relu));
  bind_gpu(module).def("matmul", on_gpu(matmul)).def("relu", on_gpu(relu));
  module.def("matmul_shortcut", [](const py::function& function) {
    return Shortcut<plain_matmul, 2>::decorate(function, "(a, b, *, out=None, precision='full')");
  });
  module.def("relu_shortcut", [](const py::function& function) {
    return Shortcut<plain_relu, 1>::decorate(function, "(x, *, out=None)");
  });
  module.def("empty", [](const Shape& shape, const py::dtype& dtype) {
    return empty(dtype.itemsize() == 4 ? Dtype::Float32 : Dtype::Float64, shape);
  });
  py::class_<Operator>(module, "Operator")
      .def(py::init([](const Node& node, const Shape& input_shape, const std::string& dtype,
                       const Gpu* gpu) {
    return std::make_unique<Operator>(node, input_shape, dtype_named(dtype), backend_of(gpu));
  }),
           "node"_a, "input_shape"_a, "dtype"_a, "gpu"_a = py::none())
      .def_property_readonly("output_shape",
                             [](const Operator& op) { return op.graph().shapes[1]; })
      .def_property_readonly("parameters", [](const Operator& op) { return op.graph().parameters; })
      .def("forward", &forward, "x"_a, "parameters"_a, "out"_a)
      .def("backward", &backward, "dy"_a, "x"_a, "weight"_a);
}

}  // namespace fastnn::bindings
