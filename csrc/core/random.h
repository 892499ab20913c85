// Counted random numbers: each is a hash of where it is used, so no order of work can change it.
#pragma once

#include "core/base.h"

namespace fastnn {

/// Keeps apart the uses of one seed.
enum class Stream : std::uint8_t { Weights = 1, Order, Steps };

class Key {
 public:
  FASTNN_INLINE constexpr Key(std::uint64_t seed, Stream stream)
      : bits_(mix(mix(seed) + static_cast<std::uint64_t>(stream))) {}

  /// An independent key for each `counter`.
  FASTNN_INLINE constexpr Key at(std::uint64_t counter) const {
    Key child = *this;
    child.bits_ = mix(bits_ + (counter + 1) * 0x9e3779b97f4a7c15);
    return child;
  }
  FASTNN_INLINE constexpr std::uint64_t bits() const { return bits_; }
  /// Uniform in [0, 1).
  FASTNN_INLINE constexpr double uniform() const {
    return static_cast<double>(bits_ >> 11) * 0x1p-53;
  }
  /// Uniform in [0, count).
  FASTNN_INLINE constexpr Index below(Index count) const {
    return static_cast<Index>(uniform() * static_cast<double>(count));
  }

 private:
  // SplitMix64's finalizer.
  FASTNN_INLINE static constexpr std::uint64_t mix(std::uint64_t x) {
    x = (x ^ (x >> 30)) * 0xbf58476d1ce4e5b9;
    x = (x ^ (x >> 27)) * 0x94d049bb133111eb;
    return x ^ (x >> 31);
  }

  std::uint64_t bits_;
};

/// 32 random bits for an element. It needs only 32-bit multiplies, so loops over it vectorise.
FASTNN_INLINE constexpr std::uint32_t element_bits(Key key, std::uint32_t element) {
  std::uint32_t x = element + static_cast<std::uint32_t>(key.bits());
  x = (x ^ (x >> 16)) * 0x85ebca6b;
  x ^= static_cast<std::uint32_t>(key.bits() >> 32);
  x = (x ^ (x >> 13)) * 0xc2b2ae35;
  x = (x ^ (x >> 16)) * 0x85ebca6b;
  return x ^ (x >> 15);
}

/// Fills `order` with a shuffle of [0, count).
inline void fill_permutation(Index* order, Index count, Key key) {
  for (Index i = 0; i < count; ++i) {
    const Index other = key.at(i).below(i + 1);
    order[i] = i;
    order[i] = order[other];
    order[other] = i;
  }
}

}  // namespace fastnn
