// New arrays for results. Large ones reuse the memory of those that the caller has let go, since
// faulting in fresh pages takes longer than a simple kernel does.
#include <algorithm>
#include <list>

#include "bindings/arrays.h"

namespace fastnn::bindings {
namespace {

constexpr Index kLeastBytes = Index{256} << 10;  // below this, malloc reuses memory well enough
constexpr Index kMostBytes = Index{256} << 20;   // of all blocks kept
constexpr size_t kMostBlocks = 16;
constexpr Index kCacheLine = 64;

/// An array of bytes that nobody else refers to. A result is a view, and so holds a reference.
py::array free_block(Index bytes) {
  // The most recently used first. The GIL guards it, and it is never destroyed, as Python may be
  // gone by then.
  static auto& blocks = *new std::list<py::array>;
  const auto found = std::ranges::find_if(blocks, [&](const py::array& block) {
    return block.ref_count() == 1 && block.size() >= bytes && block.size() <= bytes + bytes / 4;
  });
  if (found != blocks.end()) blocks.splice(blocks.begin(), blocks, found);
  else blocks.push_front(py::array_t<std::uint8_t>(bytes));

  Index total = 0;
  size_t count = 0;
  py::array block = blocks.front();
  blocks.remove_if([&](const py::array& each) {
    total += each.size();
    return ++count > kMostBlocks || total > kMostBytes;
  });
  return block;
}

}  // namespace

py::array empty(Dtype dtype, std::span<const Index> shape) {
  py::dtype type = dtype == Dtype::Float32 ? py::dtype::of<float>() : py::dtype::of<double>();
  auto bytes = static_cast<double>(size_of(dtype));  // which cannot overflow
  for (const Index size : shape) bytes *= static_cast<double>(size);
  if (bytes >= kLeastBytes && bytes <= kMostBytes - kCacheLine) {
    const py::array block = free_block(static_cast<Index>(bytes) + kCacheLine);
    const auto* const start = static_cast<const std::byte*>(block.data());
    return {type, Shape(shape.begin(), shape.end()),
            start + -reinterpret_cast<std::uintptr_t>(start) % kCacheLine, block};
  }
  // py::array's own constructor copies the shape and computes strides, which a tiny call notices.
  const auto& numpy = py::detail::npy_api::get();
  PyObject* const array = numpy.PyArray_NewFromDescr_(
      numpy.PyArray_Type_, type.release().ptr(), static_cast<int>(shape.size()),
      reinterpret_cast<const Py_intptr_t*>(shape.data()), nullptr, nullptr, 0, nullptr);
  if (!array) throw py::error_already_set();
  return py::reinterpret_steal<py::array>(array);
}

}  // namespace fastnn::bindings
