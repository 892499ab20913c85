// Sums that stay accurate however long they are: short runs in T, and their totals in double.
#pragma once

#include "cpu/simd/vec.h"

namespace fastnn::cpu::FASTNN_ISA {

constexpr Index kShortSum = 16;

/// A double for each lane of a vector.
template <class T>
class Total {
 public:
  FASTNN_INLINE void add(Vec<T> value) { sum_ += __builtin_convertvector(value.raw, Wide); }
  FASTNN_INLINE Vec<T> times(double scale) const {
    return typename Vec<T>::Raw(__builtin_convertvector(sum_ * scale, typename Vec<T>::Raw));
  }

 private:
  using Wide = typename Register<double, kLanes<T> * sizeof(double)>::type;
  Wide sum_{};
};

/// scale * the sum of term(i) for i below `count`, lane by lane.
template <class T, class Term>
FASTNN_INLINE Vec<T> long_sum(Index count, double scale, const Term& term) {
  const auto run = [&](Index begin) FASTNN_LAMBDA {
    Vec<T> sum = 0;
    for (Index i = begin, end = lesser(count, begin + kShortSum); i < end; ++i) sum = sum + term(i);
    return sum;
  };
  if (count <= kShortSum) return run(0) * scale;
  Total<T> total;
  for (Index begin = 0; begin < count; begin += kShortSum) total.add(run(begin));
  return total.times(scale);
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
