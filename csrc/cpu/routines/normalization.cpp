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

template <class T>
void column_sums(Extent extent, In<T> x, double scale, T* sums) {
  for_vectors<T>(extent.columns, [&](Index n, auto access) FASTNN_LAMBDA {
    access.store(sums + n, long_sum<T>(extent.rows, scale, [&](Index m) FASTNN_LAMBDA {
      return access.load(x.row(m) + n);
    }));
  });
}

template <class T>
void column_products(Extent extent, In<T> a, const T* a_center, In<T> b, const T* b_center,
                     T* sums) {
  for_vectors<T>(extent.columns, [&](Index n, auto access) FASTNN_LAMBDA {
    const Vec<T> a0 = load_or_zero(a_center, n, access), b0 = access.load(b_center + n);
    access.store(sums + n, long_sum<T>(extent.rows, 1, [&](Index m) FASTNN_LAMBDA {
      return (access.load(a.row(m) + n) - a0) * (access.load(b.row(m) + n) - b0);
    }));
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
    table.column_products = column_products<T>;
    table.affine = affine<T>;
    table.detrend = detrend<T>;
    table.layer_norm = layer_norm<T>;
    table.layer_norm_backward = layer_norm_backward<T>;
  });
}

}  // namespace fastnn::cpu::FASTNN_ISA
