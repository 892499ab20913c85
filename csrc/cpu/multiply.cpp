#include "cpu/multiply.h"

namespace fastnn::cpu {
namespace {

constexpr Index kWidestPanel = 64;

template <class T>
Product<T> terms_of(Product<T> p, Range k) {
  p.a_steps += k.begin;
  p.b = p.b.from(k.begin);
  p.depth = k.size();
  return p;
}

template <class T>
void multiply_short(const Routines<T>& simd, const Product<T>& whole) {
  const Index chunk = even_piece(whole.depth, kChunkDepth);
  for (Index k = 0; k < whole.depth; k += chunk) {
    Product<T> part = terms_of(whole, {k, lesser(whole.depth, k + chunk)});
    part.accumulate = whole.accumulate || k > 0;
    if (const Index fetched = k * whole.next.stride;
        whole.b.stride > simd.panel && whole.next.data) {
      part.next = {whole.next.data + fetched, whole.next.size - fetched, whole.next.stride};
    }
    if (const Index rest = whole.depth - k - chunk; rest > 0) {
      part.epilogue = {};
      if (whole.b.stride <= simd.panel)
        part.next = {whole.b.row(k + chunk), lesser(rest, chunk) * whole.b.stride};
    }
    simd.product(part);
  }
}

/// For at most kTileRows rows.
template <class T>
void multiply_long(const Routines<T>& simd, const Product<T>& whole) {
  T sums[kTileRows * kWidestPanel];
  double totals[kTileRows * kWidestPanel] = {};
  Index offsets[kTileRows];
  for (Index m = 0; m < whole.rows; ++m) offsets[m] = m * whole.columns;
  for (Index i = 0; i * kShortDepth < whole.depth; ++i) {
    Product<T> part = terms_of(whole, piece_of(whole.depth, kShortDepth, i));
    part.c = sums;
    part.c_rows = offsets;
    part.accumulate = false;
    part.epilogue = {};
    multiply_short(simd, part);
    for (Index j = 0; j < whole.rows * whole.columns; ++j) totals[j] += sums[j];
  }
  for (Index m = 0; m < whole.rows; ++m) {
    T* const c = whole.c + whole.c_rows[m];
    for (Index n = 0; n < whole.columns; ++n) {
      c[n] = static_cast<T>(totals[offsets[m] + n] + (whole.accumulate ? c[n] : 0));
    }
    simd.copy({1, whole.columns}, {c, 0}, {c, 0}, whole.epilogue.from(m, 0));
  }
}

}  // namespace

template <class T>
void multiply(const Routines<T>& simd, const Product<T>& product) {
  if (product.depth <= kChunkDepth) return simd.product(product);
  if (product.depth <= kShortDepth) return multiply_short(simd, product);
  for (Index m = 0; m < product.rows; m += kTileRows) {
    Product<T> part = product;
    part.rows = lesser(kTileRows, product.rows - m);
    part.a_rows += m;
    part.c_rows += m;
    part.epilogue = product.epilogue.from(m, 0);
    multiply_long(simd, part);
  }
}

template void multiply(const Routines<float>&, const Product<float>&);
template void multiply(const Routines<double>&, const Product<double>&);

}  // namespace fastnn::cpu
