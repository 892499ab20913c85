#include "cuda/mailbox.h"

#include <algorithm>
#include <bit>

namespace fastnn::cuda {
namespace {

/// Copies the part of a row that the axes from `axis` on span. Returns the end of the copy.
std::byte* collect(const ArrayView& array, size_t axis, const std::byte* from, std::byte* to) {
  const Index width = array.element_bytes;
  if (axis == array.rank) {
    return array.swapped ? std::reverse_copy(from, from + width, to) : std::copy_n(from, width, to);
  }
  if (axis + 1 == array.rank && array.strides[axis] == width && !array.swapped) {
    return std::copy_n(from, array.sizes[axis] * width, to);
  }
  for (Index i = 0; i < array.sizes[axis]; ++i) {
    to = collect(array, axis + 1, from + i * array.strides[axis], to);
  }
  return to;
}

}  // namespace

void Mailbox::open(size_t bytes) {
  constexpr size_t kGrain = 1 << 20;  // growing moves the inbox, and graphs must be recorded anew
  bytes = round_up(static_cast<Index>(bytes), kGrain);
  turn_ = 1 - turn_;
  used_ = 0;
  Slot& slot = slots_[turn_];
  if (!slot.sent) slot.sent = make_event();
  check(cudaEventSynchronize(slot.sent.get()));
  if (slot.pinned.bytes < bytes) {
    slot.pinned = {};
    void* memory = nullptr;
    check(cudaHostAlloc(&memory, bytes, cudaHostAllocDefault));
    const auto release = [sent = slot.sent](std::byte* pinned) {
      cudaEventSynchronize(sent.get());
      cudaFreeHost(pinned);
    };
    slot.pinned = {{static_cast<std::byte*>(memory), release}, bytes};
  }
  device_.reserve(inbox_, bytes);
}

void Mailbox::send() {
  device_.copy(inbox_.data(), slots_[turn_].pinned.data(), used_);
  check(cudaEventRecord(slots_[turn_].sent.get(), device_.stream()));
}

ArrayView collect_rows(const ArrayView& array, const Index* order, Index first, Index count,
                       std::byte* to) {
  for (Index visit = first; visit < first + count; ++visit) {
    to = collect(array, 0, array.data + (order ? order[visit] : visit) * array.row_stride, to);
  }
  ArrayView copy{.element = array.element,
                 .element_bytes = array.element_bytes,
                 .rows = count,
                 .row_stride = array.row_size() * array.element_bytes};
  copy.add_axis(array.row_size(), array.element_bytes);
  return copy;
}

}  // namespace fastnn::cuda
