// NumPy arrays as the core takes them.
#pragma once

#include <pybind11/numpy.h>

#include "core/array.h"

namespace fastnn::bindings {

namespace py = pybind11;

void bind_network(py::module_& module);
void bind_kernels(py::module_& module);

Dtype dtype_named(const std::string& name);
/// Any real array with a batch axis.
ArrayView view_of(const py::array& array);
/// The dtype of an aligned, native float32 or float64 array. Any other raises TypeError.
Dtype float_dtype(const py::array& array);
/// The data of a C-contiguous array that has this dtype and this many elements.
const void* plain_data(const py::array& array, Dtype dtype, Index size);
void* writable_data(const py::array& array, Dtype dtype, Index size);
py::array empty(Dtype dtype, const Shape& shape);

inline Shape with_rows(Index rows, const Shape& sample) {
  Shape shape(sample.size() + 1, rows);
  std::copy(sample.begin(), sample.end(), shape.begin() + 1);
  return shape;
}

template <class Body>
auto without_gil(const Body& body) {
  const py::gil_scoped_release released;
  return body();
}

}  // namespace fastnn::bindings
