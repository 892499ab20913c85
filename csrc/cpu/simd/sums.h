// Sums that stay accurate however long they are: short runs in T, and their totals in double.
#pragma once

#include "cpu/simd/vec.h"

namespace fastnn::cpu::FASTNN_ISA {

constexpr Index kShortSum = 16;

/// scale * the sum of term(i) for i below `count`, lane by lane.
template <class T, class Term>
FASTNN_INLINE Vec<T> long_sum(Index count, double scale, const Term& term) {
  using Wide = typename Register<double, kLanes<T> * sizeof(double)>::type;
  const auto run = [&](Index begin) FASTNN_LAMBDA {
    Vec<T> sum = 0;
    for (Index i = begin, end = lesser(count, begin + kShortSum); i < end; ++i) sum = sum + term(i);
    return sum;
  };
  if (count <= kShortSum) return run(0) * scale;
  Wide total{};
  for (Index begin = 0; begin < count; begin += kShortSum) {
    total += __builtin_convertvector(run(begin).raw, Wide);
  }
  return typename Vec<T>::Raw(__builtin_convertvector(total * scale, typename Vec<T>::Raw));
}

/// The sum over a row of `count` elements, where term(i, access) gives a vector of them.
template <class T, class Term>
FASTNN_INLINE T row_sum(Index count, const Term& term) {
  const Index whole = count / kLanes<T>;
  Vec<T> sum =
      long_sum<T>(whole, 1, [&](Index i) FASTNN_LAMBDA { return term(i * kLanes<T>, Whole<T>{}); });
  if (const Index rest = count % kLanes<T>; rest > 0) {
    const Partial<T> tail(rest);
    sum = sum + tail.keep(term(count - rest, tail));
  }
  return sum_lanes(sum);
}

}  // namespace fastnn::cpu::FASTNN_ISA
