#include "bindings/arrays.h"

#include <bit>

namespace fastnn::bindings {
namespace {

static_assert(std::endian::native == std::endian::little);

bool is_swapped(const py::dtype& dtype) { return dtype.byteorder() == '>'; }

std::optional<Element> element_of(const py::dtype& dtype) {
  const int width = std::countr_zero(static_cast<size_t>(dtype.itemsize()));
  const auto sized = [&](Element narrowest, int steps) {
    return static_cast<Element>(static_cast<int>(narrowest) + steps);
  };
  if (dtype.kind() == 'b') return Element::Bool;
  if (dtype.kind() == 'i') return sized(Element::Int8, width);
  if (dtype.kind() == 'u') return sized(Element::UInt8, width);
  if (dtype.kind() == 'f' && dtype.itemsize() <= 8) return sized(Element::Float16, width - 1);
  return {};
}

}  // namespace

Dtype dtype_named(const std::string& name) {
  require(name == "float32" || name == "float64", "dtype must be float32 or float64, got ", name);
  return name == "float32" ? Dtype::Float32 : Dtype::Float64;
}

ArrayView view_of(const py::array& array) {
  require(array.ndim() >= 1, "expected an array with a batch axis");
  const py::dtype dtype = array.dtype();
  const auto element = element_of(dtype);
  if (!element) throw py::type_error("expected an array of real numbers");
  ArrayView view{.data = static_cast<const std::byte*>(array.data()),
                 .element = *element,
                 .element_bytes = dtype.itemsize(),
                 .swapped = is_swapped(dtype),
                 .rows = array.shape(0),
                 .row_stride = array.strides(0)};
  for (py::ssize_t axis = 1; axis < array.ndim(); ++axis)
    view.add_axis(array.shape(axis), array.strides(axis));
  return view;
}

std::optional<py::array> real_array(py::handle object) {
  // A subclass may mean more than its values say, as a masked array does.
  if (Py_TYPE(object.ptr()) != py::detail::npy_api::get().PyArray_Type_) return {};
  auto array = py::reinterpret_borrow<py::array>(object);
  if (!element_of(array.dtype())) return {};
  return array;
}

std::optional<Dtype> float_dtype(const py::array& array) {
  const py::dtype dtype = array.dtype();
  const bool aligned = (array.flags() & py::detail::npy_api::NPY_ARRAY_ALIGNED_) != 0;
  if (!aligned || is_swapped(dtype)) return {};
  if (dtype.char_() == 'f') return Dtype::Float32;
  if (dtype.char_() == 'd') return Dtype::Float64;
  return {};
}

const void* plain_data(const py::array& array, Dtype dtype, Index size) {
  if (float_dtype(array) != dtype || !is_contiguous(array)) {
    throw py::type_error("expected an aligned, native, C-contiguous array of the others' dtype");
  }
  require(array.size() == size, "expected an array of ", size, " elements, got ", array.size());
  return array.data();
}

void* writable_data(const py::array& array, Dtype dtype, Index size) {
  require(array.writeable(), "out is read-only");
  return const_cast<void*>(plain_data(array, dtype, size));
}

}  // namespace fastnn::bindings
