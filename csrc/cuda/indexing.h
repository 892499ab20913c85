// Kernels count in 32 bits and address in 64.
#pragma once

#include <cuda_runtime.h>

#include <bit>

#include "core/shape.h"

namespace fastnn::cuda {

constexpr Index kMostCount = Index{1} << 30;

inline int narrow(Index count) {
  require(count <= kMostCount, "on the GPU a sample, a weight, a padded axis and the pixels of a ",
          "batch are each limited to 2^30 elements, got ", count);
  return static_cast<int>(count);
}

inline int power_of_two_over(Index count) {
  return static_cast<int>(std::bit_ceil(static_cast<size_t>(within(count, 1, kMostCount))));
}

struct Division {
  int quotient, remainder;
};

/// Divides numbers in [0, 2^31) by a multiplication and a shift (Granlund and Montgomery).
class Divisor {
 public:
  Divisor(Index divisor = 1)
      : divisor_(narrow(greater(divisor, 1))),
        shift_(std::bit_width(static_cast<unsigned>(divisor_ - 1))),
        factor_(static_cast<unsigned>((((Index{1} << shift_) - divisor_) << 32) / divisor_ + 1)) {}

  FASTNN_INLINE int value() const { return divisor_; }
  FASTNN_INLINE Division divide(int number) const {
    const auto n = static_cast<unsigned>(number);
    const auto high = static_cast<unsigned>(std::uint64_t{n} * factor_ >> 32);
    const auto quotient = static_cast<int>((high + n) >> shift_);
    return {quotient, number - quotient * divisor_};
  }

 private:
  int divisor_, shift_;
  unsigned factor_;
};

template <class T>
struct Matrix {
  T* data = nullptr;
  Index stride = 0;

  FASTNN_INLINE T* row(int index) const { return data + index * stride; }
};

/// Elements that move together, 16 bytes to an instruction.
template <class T, int kCount = 16 / sizeof(T)>
struct alignas(16) Packet {
  T at[kCount];

  FASTNN_INLINE static const Packet& from(const T* first) {
    return *reinterpret_cast<const Packet*>(first);
  }
};

FASTNN_INLINE bool holds_packets(const void* memory) {
  return reinterpret_cast<std::uintptr_t>(memory) % 16 == 0;
}

}  // namespace fastnn::cuda
