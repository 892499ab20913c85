// Index arithmetic that every part shares. It is always inlined, so that code built for one
// instruction set can never be linked into another.
#pragma once

#include <cstddef>
#include <cstdint>

#ifdef __CUDACC__
#define FASTNN_INLINE __host__ __device__ __forceinline__
#else
#define FASTNN_INLINE inline __attribute__((always_inline))
#endif

namespace fastnn {

using Index = std::int64_t;

enum class Dtype : std::uint8_t { Float32, Float64 };

FASTNN_INLINE constexpr Index size_of(Dtype dtype) { return dtype == Dtype::Float32 ? 4 : 8; }
FASTNN_INLINE constexpr Index ceil_div(Index a, Index b) { return (a + b - 1) / b; }
FASTNN_INLINE constexpr Index round_up(Index a, Index b) { return ceil_div(a, b) * b; }
FASTNN_INLINE constexpr Index lesser(Index a, Index b) { return a < b ? a : b; }
FASTNN_INLINE constexpr Index greater(Index a, Index b) { return a < b ? b : a; }

/// `value` brought into [low, high]; `low` wins where the two cross.
FASTNN_INLINE constexpr Index within(Index value, Index low, Index high) {
  return greater(low, lesser(value, high));
}

/// The size of the fewest equal pieces, each at most `limit`, that cover `total`.
FASTNN_INLINE constexpr Index even_piece(Index total, Index limit) {
  return total <= limit ? total : ceil_div(total, ceil_div(total, limit));
}

struct Range {
  Index begin = 0, end = 0;
  FASTNN_INLINE constexpr Index size() const { return end - begin; }
};

/// Piece `index` of `total` cut into pieces of `size`.
FASTNN_INLINE constexpr Range piece_of(Index total, Index size, Index index) {
  return {index * size, lesser(total, (index + 1) * size)};
}

/// One of `count` even parts of some work.
struct Share {
  Index index = 0, count = 1;
  FASTNN_INLINE constexpr Range of(Index units) const {
    if (count == 1) return {0, units};
    return {ceil_div(units * index, count), ceil_div(units * (index + 1), count)};
  }
  FASTNN_INLINE constexpr Range of(Range units) const {
    const Range part = of(units.size());
    return {units.begin + part.begin, units.begin + part.end};
  }
};

/// Calls `body.operator()<T>()` with the element type that `dtype` names.
template <class Body>
FASTNN_INLINE decltype(auto) with_type(Dtype dtype, const Body& body) {
  if (dtype == Dtype::Float32) return body.template operator()<float>();
  return body.template operator()<double>();
}

}  // namespace fastnn
