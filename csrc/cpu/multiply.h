// Products of any depth. Where a sum is cut depends on its depth alone.
#pragma once

#include <vector>

#include "cpu/routines.h"

namespace fastnn::cpu {

/// The most terms that are added one after the other.
constexpr Index kChunkDepth = 256;
/// The most terms whose chunks are added in the element type. Longer sums go on in double.
constexpr Index kShortDepth = 16384;
/// Rows that fill whole tiles of any width.
constexpr Index kTileRows = 24;

template <class T>
void multiply(const Routines<T>& simd, const Product<T>& product);

/// 0, stride, 2 * stride, ...
inline std::vector<Index> multiples(Index count, Index stride) {
  std::vector<Index> offsets(count);
  for (Index i = 0; i < count; ++i) offsets[i] = i * stride;
  return offsets;
}

}  // namespace fastnn::cpu
