// NumPy arrays as the core takes them.
#pragma once

#include <pybind11/numpy.h>
#include <unistd.h>

#include <optional>
#include <span>

#include "core/array.h"

namespace fastnn::bindings {

namespace py = pybind11;

void bind_network(py::module_& module);
void bind_kernels(py::module_& module);

Dtype dtype_named(const std::string& name);
/// Any real array with a batch axis.
ArrayView view_of(const py::array& array);
/// The object, if it is a plain ndarray of an element type that the core reads.
std::optional<py::array> real_array(py::handle object);
/// The dtype, if it is native float32 or float64 and the array is aligned.
std::optional<Dtype> float_dtype(const py::array& array);
/// The data of a C-contiguous array that has this dtype and this many elements.
const void* plain_data(const py::array& array, Dtype dtype, Index size);
void* writable_data(const py::array& array, Dtype dtype, Index size);
py::array empty(Dtype dtype, std::span<const Index> shape);

inline std::span<const Index> shape_of(const py::array& array) {
  return {reinterpret_cast<const Index*>(array.shape()), static_cast<size_t>(array.ndim())};
}

inline bool is_contiguous(const py::array& array) {
  return (array.flags() & py::array::c_style) != 0;
}

inline Shape with_rows(Index rows, const Shape& sample) {
  Shape shape(sample.size() + 1, rows);
  std::copy(sample.begin(), sample.end(), shape.begin() + 1);
  return shape;
}

/// Python ends a daemon thread that wants the GIL back during shutdown by unwinding its stack,
/// which aborts the process in a destructor. Such a thread sleeps here instead, until the process
/// ends.
class ReleasedGil {
 public:
  ReleasedGil() = default;
  ReleasedGil(const ReleasedGil&) = delete;
  ReleasedGil& operator=(const ReleasedGil&) = delete;
  ~ReleasedGil() { restore(state_); }

 private:
  __attribute__((noinline)) static void restore(PyThreadState* state) {
    struct Sleeper {
      bool unwinding = true;
      ~Sleeper() {
        while (unwinding) pause();
      }
    } sleeper;
    PyEval_RestoreThread(state);
    sleeper.unwinding = false;
  }

  PyThreadState* state_ = PyEval_SaveThread();
};

template <class Body>
auto without_gil(const Body& body) {
  const ReleasedGil released;
  return body();
}

}  // namespace fastnn::bindings
