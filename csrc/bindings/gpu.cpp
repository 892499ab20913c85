#include "bindings/gpu.h"

#include <pybind11/stl.h>

#include "core/cuda.h"

namespace fastnn::bindings {
namespace {

using namespace pybind11::literals;

/// The backend calls these without the GIL. It holds them for good.
Gpu make_gpu(int device, bool tf32, py::function stream, py::function allocate) {
  const CudaOptions options{device, tf32, [stream = stream.release()] {
    const py::gil_scoped_acquire gil;
    return PyLong_AsVoidPtr(stream().ptr());
  }, [allocate = allocate.release()](size_t bytes) {
    const py::gil_scoped_acquire gil;
    py::object owner = allocate(bytes);
    auto* const memory = static_cast<std::byte*>(header_of(owner).mutable_data());
    return std::shared_ptr<std::byte>(memory, [owner = owner.release()](std::byte*) {
      const py::gil_scoped_acquire held;
      owner.dec_ref();
    });
  }};
  return {*cuda_backend(options).release()};
}

}  // namespace

py::array header_of(py::handle array) {
  if (py::isinstance<py::array>(array)) return py::reinterpret_borrow<py::array>(array);
  const py::object address = array.attr("data").attr("ptr");
  return {array.attr("dtype").cast<py::dtype>(), array.attr("shape").cast<Shape>(),
          array.attr("strides").cast<Shape>(), PyLong_AsVoidPtr(address.ptr()), array};
}

py::object empty_beside(py::handle like, Dtype dtype, std::span<const Index> shape) {
  if (py::isinstance<py::array>(like)) return empty(dtype, shape);
  return py::module_::import("fastnn.devices")
      .attr("empty_beside")(like, py::tuple(py::cast(Shape(shape.begin(), shape.end()))),
                            dtype == Dtype::Float32 ? "float32" : "float64");
}

py::class_<Gpu> bind_gpu(py::module_& module) {
  module.def("require_cuda", [](int device) { cuda_backend({.device = device}); });
  return py::class_<Gpu>(module, "Gpu")
      .def(py::init(&make_gpu), "device"_a, "tf32"_a, "stream"_a, "allocate"_a);
}

}  // namespace fastnn::bindings
