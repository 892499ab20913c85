#include "bindings/arrays.h"

#include <bit>

namespace fastnn::bindings {
namespace {

static_assert(std::endian::native == std::endian::little);

bool is_swapped(const py::dtype& dtype) { return dtype.byteorder() == '>'; }

Element element_of(const py::dtype& dtype) {
  const int width = std::countr_zero(static_cast<size_t>(dtype.itemsize()));
  const auto sized = [&](Element narrowest, int steps) {
    return static_cast<Element>(static_cast<int>(narrowest) + steps);
  };
  if (dtype.kind() == 'b') return Element::Bool;
  if (dtype.kind() == 'i') return sized(Element::Int8, width);
  if (dtype.kind() == 'u') return sized(Element::UInt8, width);
  if (dtype.kind() == 'f' && dtype.itemsize() <= 8) return sized(Element::Float16, width - 1);
  throw py::type_error("expected an array of real numbers, got dtype " +
                       py::str(dtype).cast<std::string>());
}

}  // namespace

Dtype dtype_named(const std::string& name) {
  require(name == "float32" || name == "float64", "dtype must be float32 or float64, got ", name);
  return name == "float32" ? Dtype::Float32 : Dtype::Float64;
}

ArrayView view_of(const py::array& array) {
  require(array.ndim() >= 1, "expected an array with a batch axis");
  const py::dtype dtype = array.dtype();
  ArrayView view{.data = static_cast<const std::byte*>(array.data()),
                 .element = element_of(dtype),
                 .element_bytes = dtype.itemsize(),
                 .swapped = is_swapped(dtype),
                 .rows = array.shape(0),
                 .row_stride = array.strides(0)};
  for (py::ssize_t axis = 1; axis < array.ndim(); ++axis)
    view.add_axis(array.shape(axis), array.strides(axis));
  return view;
}

Dtype float_dtype(const py::array& array) {
  const py::dtype dtype = array.dtype();
  const bool aligned = (array.flags() & py::detail::npy_api::NPY_ARRAY_ALIGNED_) != 0;
  if (dtype.kind() != 'f' || (dtype.itemsize() != 4 && dtype.itemsize() != 8) ||
      is_swapped(dtype) || !aligned) {
    throw py::type_error("expected an aligned float32 or float64 array in native byte order");
  }
  return dtype.itemsize() == 4 ? Dtype::Float32 : Dtype::Float64;
}

const void* plain_data(const py::array& array, Dtype dtype, Index size) {
  if (float_dtype(array) != dtype || (array.flags() & py::array::c_style) == 0) {
    throw py::type_error("expected a C-contiguous array of the same dtype as the others");
  }
  require(array.size() == size, "expected an array of ", size, " elements, got ", array.size());
  return array.data();
}

void* writable_data(const py::array& array, Dtype dtype, Index size) {
  require(array.writeable(), "out is read-only");
  return const_cast<void*>(plain_data(array, dtype, size));
}

py::array empty(Dtype dtype, const Shape& shape) {
  // py::array's own constructor copies the shape and computes strides, which a tiny call notices.
  const auto& numpy = py::detail::npy_api::get();
  const py::dtype type = dtype == Dtype::Float32 ? py::dtype::of<float>() : py::dtype::of<double>();
  PyObject* const array = numpy.PyArray_NewFromDescr_(
      numpy.PyArray_Type_, type.inc_ref().ptr(), static_cast<int>(shape.size()),
      reinterpret_cast<const Py_intptr_t*>(shape.data()), nullptr, nullptr, 0, nullptr);
  if (!array) throw py::error_already_set();
  return py::reinterpret_steal<py::array>(array);
}

}  // namespace fastnn::bindings
