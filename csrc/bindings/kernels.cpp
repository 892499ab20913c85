// The kernels behind fastnn.ops.
#include <pybind11/stl.h>

#include <optional>

#include "bindings/arrays.h"
#include "core/operator.h"

namespace fastnn::bindings {
namespace {

using namespace pybind11::literals;
using Optional = std::optional<py::array>;

Shape shape_of(const py::array& array) { return {array.shape(), array.shape() + array.ndim()}; }

/// Handing the GIL over costs more than a small kernel takes.
template <class Body>
void run_kernel(double work, const Body& body) {
  work < 1e5 ? body() : without_gil(body);
}

/// Fills in one operand's strides, broadcasting its leading axes into `leading`.
Matmul::Operand operand_of(const py::array& array, Shape& leading) {
  const Index rank = array.ndim(), width = array.itemsize();
  const auto stride = [&](Index axis) {
    return array.shape(axis) == 1 ? 0 : array.strides(axis) / width;
  };
  const auto inner = [&](Index axis) { return array.shape(axis) == 1 ? 1 : stride(axis); };
  Matmul::Operand operand{array.data(), inner(rank - 2), inner(rank - 1), Shape(leading.size())};
  for (Index axis = 0; axis < rank - 2; ++axis) {
    const Index at = std::ssize(leading) - (rank - 2) + axis, size = array.shape(axis);
    require(leading[at] == 1 || size == 1 || leading[at] == size,
            "the leading axes of a and b do not broadcast: ", leading[at], " against ", size);
    if (size != 1) leading[at] = size;
    operand.leading_strides[at] = stride(axis);
  }
  return operand;
}

py::array matmul(const py::array& a, const py::array& b, const Optional& bias,
                 const Optional& out) {
  const Dtype dtype = float_dtype(a);
  if (float_dtype(b) != dtype || a.ndim() < 2 || b.ndim() < 2) {
    throw py::type_error("expected two matrices of one dtype");
  }
  const Index rows = a.shape(a.ndim() - 2), depth = a.shape(a.ndim() - 1),
              columns = b.shape(b.ndim() - 1);
  if (b.shape(b.ndim() - 2) != depth) {
    throw std::invalid_argument(join("cannot multiply shapes ", to_text(shape_of(a)), " and ",
                                     to_text(shape_of(b)), ": the inner sizes ", depth, " and ",
                                     b.shape(b.ndim() - 2), " differ"));
  }
  Matmul product{
      dtype, Shape(greater(a.ndim(), b.ndim()) - 2, 1),          rows,   depth, columns, {},
      {},    bias ? plain_data(*bias, dtype, columns) : nullptr, nullptr};
  product.a = operand_of(a, product.leading);
  product.b = operand_of(b, product.leading);
  Shape shape(product.leading.size() + 2, columns);
  *std::copy(product.leading.begin(), product.leading.end(), shape.begin()) = rows;
  py::array c = out ? *out : empty(dtype, shape);
  if (out)
    require(shape_of(c) == shape, "out has shape ", to_text(shape_of(c)), ", expected ",
            to_text(shape));
  product.c = out ? writable_data(c, dtype, c.size()) : c.mutable_data();
  run_kernel(static_cast<double>(c.size()) * static_cast<double>(depth) / 4,
             [&] { cpu_backend().matmul(product); });
  return c;
}

py::array rectify(const py::array& x, const Optional& dy, const Optional& out) {
  const Dtype dtype = float_dtype(x);
  const Index size = x.size();
  const void *const values = plain_data(x, dtype, size), *const slopes =
                                                             dy ? plain_data(*dy, dtype, size)
                                                                : nullptr;
  py::array y = out ? *out : empty(dtype, shape_of(x));
  void* const data = writable_data(y, dtype, size);
  run_kernel(static_cast<double>(size),
             [&] { cpu_backend().relu(dtype, values, slopes, data, size); });
  return y;
}

Index rows_of(const py::array& x) { return x.ndim() > 0 ? x.shape(0) : 0; }

void forward(const Operator& op, const py::array& x, const std::vector<py::array>& parameters,
             const py::array& out) {
  const Graph& graph = op.graph();
  const Index rows = rows_of(x);
  require(parameters.size() == graph.parameters.size(), "expected ", graph.parameters.size(),
          " parameters");
  std::array<const void*, 2> values{};
  for (size_t i = 0; i < parameters.size(); ++i) {
    values[i] = plain_data(parameters[i], graph.dtype, graph.parameters[i].matrices.size());
  }
  const void* const input = plain_data(x, graph.dtype, rows * graph.size(0));
  void* const output = writable_data(out, graph.dtype, rows * graph.size(1));
  without_gil([&] { op.forward(rows, input, values, output); });
}

std::vector<py::array> backward(const Operator& op, const py::array& dy, const py::array& x,
                                const Optional& weight) {
  const Graph& graph = op.graph();
  const Index rows = rows_of(x);
  require(weight.has_value() != graph.parameters.empty(),
          "pass a weight exactly if the layer has one");
  const void* const slopes = plain_data(dy, graph.dtype, rows * graph.size(1));
  const void* const input = plain_data(x, graph.dtype, rows * graph.size(0));
  const void* const values =
      weight ? plain_data(*weight, graph.dtype, graph.parameters[0].matrices.size()) : nullptr;
  std::vector<py::array> results{empty(graph.dtype, shape_of(x))};
  std::array<void*, 2> gradients{};
  for (size_t i = 0; i < graph.parameters.size(); ++i) {
    gradients[i] =
        results.emplace_back(empty(graph.dtype, graph.parameters[i].shape)).mutable_data();
  }
  void* const dx = results[0].mutable_data();
  without_gil([&] { op.backward(rows, slopes, input, values, dx, gradients); });
  return results;
}

}  // namespace

void bind_kernels(py::module_& module) {
  module.def("matmul", &matmul, "a"_a, "b"_a, "bias"_a = py::none(), "out"_a = py::none());
  module.def("relu", [](const py::array& x, const Optional& out) { return rectify(x, {}, out); },
             "x"_a, "out"_a = py::none());
  module.def("relu_backward", [](const py::array& dy, const py::array& x) {
    return rectify(x, dy, {});
  }, "dy"_a, "x"_a);
  py::class_<Operator>(module, "Operator")
      .def(py::init([](const Node& node, const Shape& input_shape, const std::string& dtype) {
    return std::make_unique<Operator>(node, input_shape, dtype_named(dtype), cpu_backend());
  }),
           "node"_a, "input_shape"_a, "dtype"_a)
      .def_property_readonly("output_shape",
                             [](const Operator& op) { return op.graph().shapes[1]; })
      .def_property_readonly("parameters", [](const Operator& op) { return op.graph().parameters; })
      .def("forward", &forward, "x"_a, "parameters"_a, "out"_a)
      .def("backward", &backward, "dy"_a, "x"_a, "weight"_a);
}

}  // namespace fastnn::bindings
