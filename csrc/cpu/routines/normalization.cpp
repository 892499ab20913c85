// Column statistics, and batch and layer normalisation. The mean is always subtracted before
// anything is squared or scaled, so a large offset costs no accuracy.
#include "cpu/routines/families.h"

namespace fastnn::cpu::FASTNN_ISA {
namespace {

template <class T, class Access>
FASTNN_INLINE Vec<T> load_or_zero(const T* values, Index n, Access access) {
  return values ? access.load(values + n) : Vec<T>(0);
}

template <class T, class Access>
FASTNN_INLINE Vec<T> apply(const Affine<T>& affine, Vec<T> x, Index n, Access access) {
  return fma(x - load_or_zero(affine.center, n, access), access.load(affine.scale + n),
             load_or_zero(affine.shift, n, access));
}

/// Sets results[i] to scale times each column's sum i, where add(m, n, access, sums) adds row m.
/// Short runs of rows go in turn, so that memory is read nearly in order.
template <class T, int Count, class Add>
FASTNN_INLINE void sum_columns(Extent extent, double scale, T* const (&results)[Count],
                               const Add& add) {
  constexpr Index kVectors = 4, kWidth = kVectors * kLanes<T>;
  for (Index first = 0; first < extent.columns; first += kWidth) {
    const Index width = lesser(kWidth, extent.columns - first);
    Total<T> totals[kVectors][Count];
    for (Index begin = 0; begin < extent.rows; begin += kShortSum) {
      for_vectors<T>(width, [&](Index n, auto access) FASTNN_LAMBDA {
        Vec<T> sums[Count] = {};
        for (Index m = begin, end = lesser(extent.rows, begin + kShortSum); m < end; ++m) {
          add(m, first + n, access, sums);
        }
        for (int i = 0; i < Count; ++i) totals[n / kLanes<T>][i].add(sums[i]);
      });
    }
    for_vectors<T>(width, [&](Index n, auto access) FASTNN_LAMBDA {
      for (int i = 0; i < Count; ++i) {
        access.store(results[i] + first + n, totals[n / kLanes<T>][i].times(scale));
      }
    });
  }
}

template <class T>
void column_sums(Extent extent, In<T> x, double scale, T* sums) {
  if (extent.rows <= kShortSum) {
    return fill_matrix<T>({1, extent.columns}, {sums},
                          [&](Index, Index n, auto access) FASTNN_LAMBDA {
      return long_sum<T>(extent.rows, scale,
                         [&](Index m) FASTNN_LAMBDA { return access.load(x.row(m) + n); });
    });
  }
  sum_columns<T>(extent, scale, {sums},
                 [&](Index m, Index n, auto access, Vec<T>* run)
                     FASTNN_LAMBDA { run[0] = run[0] + access.load(x.row(m) + n); });
}

template <class T>
void column_moments(Extent extent, In<T> a, const T* a_center, In<T> b, const T* b_center,
                    double scale, T* sums, T* products) {
  sum_columns<T>(extent, scale, {sums, products},
                 [&](Index m, Index n, auto access, Vec<T>* run) FASTNN_LAMBDA {
    const Vec<T> deviation = access.load(a.row(m) + n) - load_or_zero(a_center, n, access);
    run[0] = run[0] + deviation;
    run[1] = fma(deviation, access.load(b.row(m) + n) - access.load(b_center + n), run[1]);
  });
}

template <class T>
void affine(Extent extent, In<T> x, Affine<T> map, Out<T> y, const Epilogue<T>& given) {
  const Epilogue<T> epilogue = given;
  fill_matrix(extent, y, [&](Index m, Index n, auto access) FASTNN_LAMBDA {
    return finished(apply(map, access.load(x.row(m) + n), n, access), epilogue, m, n, access);
  });
}

template <class T>
void detrend(Extent extent, In<T> dy, In<T> x, Affine<T> trend, const T* scale, Out<T> dx) {
  fill_matrix(extent, dx, [&](Index m, Index n, auto access) FASTNN_LAMBDA {
    return access.load(scale + n) *
           (access.load(dy.row(m) + n) - apply(trend, access.load(x.row(m) + n), n, access));
  });
}

template <class T>
class NormalizedRow {
 public:
  FASTNN_INLINE NormalizedRow(const T* x, Index count, double eps) : x_(x), count_(count) {
    // The first element stands in for the mean while the mean itself is found.
    origin_ = x[0];
    mean_ = mean([&](Index n, auto access) FASTNN_LAMBDA { return access.load(x + n) - origin_; });
    const Vec<T> variance = mean([&](Index n, auto access) FASTNN_LAMBDA {
      return centered(n, access) * centered(n, access);
    });
    scale = 1 / sqrt(variance + eps);
  }

  template <class Access>
  FASTNN_INLINE Vec<T> at(Index n, Access access) const {
    return centered(n, access) * scale;
  }
  template <class Term>
  FASTNN_INLINE Vec<T> mean(const Term& term) const {
    return row_sum<T>(count_, term) / static_cast<T>(count_);
  }

  Vec<T> scale;

 private:
  template <class Access>
  FASTNN_INLINE Vec<T> centered(Index n, Access access) const {
    return access.load(x_ + n) - origin_ - mean_;
  }

  const T* x_;
  Index count_;
  Vec<T> origin_, mean_;
};

template <class T>
void layer_norm(Extent extent, double eps, In<T> x, const T* weight, const T* bias, Out<T> y) {
  for (Index m = 0; m < extent.rows; ++m) {
    const NormalizedRow<T> row(x.row(m), extent.columns, eps);
    fill_matrix({1, extent.columns}, y.from(m), [&](Index, Index n, auto access) FASTNN_LAMBDA {
      return fma(row.at(n, access), access.load(weight + n), access.load(bias + n));
    });
  }
}

template <class T>
void layer_norm_backward(Extent extent, double eps, In<T> x, const T* weight, In<T> dy, Out<T> dx,
                         Out<T> weighted) {
  for (Index m = 0; m < extent.rows; ++m) {
    const NormalizedRow<T> row(x.row(m), extent.columns, eps);
    const auto slope = [&](Index n, auto access) FASTNN_LAMBDA {
      return access.load(dy.row(m) + n) * access.load(weight + n);
    };
    const Vec<T> level = row.mean(slope);
    const Vec<T> tilt = row.mean(
        [&](Index n, auto access) FASTNN_LAMBDA { return slope(n, access) * row.at(n, access); });
    for_vectors<T>(extent.columns, [&](Index n, auto access) FASTNN_LAMBDA {
      const Vec<T> normalized = row.at(n, access);
      access.store(dx.row(m) + n, row.scale * (slope(n, access) - fma(normalized, tilt, level)));
      access.store(weighted.row(m) + n, access.load(dy.row(m) + n) * normalized);
    });
  }
}

}  // namespace

void fill_normalization(Tables tables) {
  tables.each([]<class T>(Routines<T>& table) {
    table.column_sums = column_sums<T>;
    table.column_moments = column_moments<T>;
    table.affine = affine<T>;
    table.detrend = detrend<T>;
    table.layer_norm = layer_norm<T>;
    table.layer_norm_backward = layer_norm_backward<T>;
  });
}

}  // namespace fastnn::cpu::FASTNN_ISA
