// Carries what a chunk of steps needs from the host to the device, in one copy.
#pragma once

#include "cuda/device.h"

namespace fastnn::cuda {

/// Two pinned buffers take turns, so the host fills one while the device works through the other.
/// They are copied to one place, whose address a graph can therefore keep.
class Mailbox {
 public:
  template <class T>
  struct Parcel {
    T* host;
    T* device;
  };

  explicit Mailbox(Device& device) : device_(device) {}

  static size_t room_for(size_t bytes) { return round_up(static_cast<Index>(bytes), 256); }

  /// Starts a delivery whose parcels' room_for add up to at most `bytes`.
  void open(size_t bytes);
  template <class T>
  Parcel<T> add(size_t count) {
    const size_t offset = used_;
    used_ += room_for(count * sizeof(T));
    return {reinterpret_cast<T*>(slots_[turn_].pinned.data() + offset),
            reinterpret_cast<T*>(inbox_.data() + offset)};
  }
  void send();

 private:
  struct Slot {
    Buffer pinned;
    Owned<cudaEvent_t> sent;
  };

  Device& device_;
  std::array<Slot, 2> slots_;
  Buffer inbox_;
  size_t turn_ = 0, used_ = 0;
};

/// Copies visits [first, first + count) of a host array to `to`, without gaps and in native byte
/// order. Returns the view of that copy, less its address.
ArrayView collect_rows(const ArrayView& array, const Index* order, Index first, Index count,
                       std::byte* to);

}  // namespace fastnn::cuda
