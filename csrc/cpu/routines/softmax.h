// The part that softmax and cross-entropy share.
#pragma once

#include "cpu/routines/families.h"

namespace fastnn::cpu::FASTNN_ISA {

/// softmax(x) = exp(x - peak) / total. A NaN anywhere in the row makes the total NaN.
template <class T>
struct SoftmaxRow {
  Vec<T> peak;
  T total;

  /// Leaves exp(x - peak) in `powers`.
  FASTNN_INLINE SoftmaxRow(const T* x, Index count, T* powers) : peak(x[0]) {
    const auto larger = [](Vec<T> a, Vec<T> b) FASTNN_LAMBDA { return select(a > b, a, b); };
    for_vectors<T>(count, [&](Index i, auto access) FASTNN_LAMBDA {
      peak = larger(access.keep(access.load(x + i), peak), peak);
    });
    peak = across_lanes(peak, larger);
    total = row_sum<T>(count, [&](Index i, auto access) FASTNN_LAMBDA {
      const Vec<T> power = exp(access.keep(access.load(x + i) - peak));
      access.store(powers + i, power);
      return power;
    });
  }

  FASTNN_INLINE T log_total() const {
    if constexpr (kIsFloat<T>) return __builtin_logf(total);
    else return __builtin_log(total);
  }
};

}  // namespace fastnn::cpu::FASTNN_ISA
