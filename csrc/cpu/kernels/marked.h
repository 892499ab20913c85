// Dense layers pass over the zeros that a ReLU leaves, or that the data have, whenever a look at a
// few rows finds enough of them. Those terms are NaN where the other operand is not finite.
#pragma once

#include "cpu/kernels/linear.h"

namespace fastnn::cpu {

/// The usual width of a marked product, at which a block of B fits the first-level cache.
constexpr Index kGroupVectors = 8;

/// The marked products that cover so many vectors. A short rest goes with the last.
inline Index count_groups(Index vectors) {
  return greater(ceil_div(vectors - (kMarkedVectors - kGroupVectors), kGroupVectors), 1);
}

/// Some panels of the weights, cut into the groups that make one marked product each.
class Groups {
 public:
  Groups(const Panels& weights, Range panels, Tiling tiling)
      : panels_(panels),
        size_(kGroupVectors * tiling.lanes / tiling.panel),
        count_(count_groups(ceil_div(weights.width(panels), tiling.lanes))) {}

  Index count() const { return count_; }
  /// The panels of some groups.
  Range of(Range groups) const { return {start(groups.begin), start(groups.end)}; }
  Range operator[](Index i) const { return of({i, i + 1}); }

 private:
  Index start(Index i) const { return i < count_ ? panels_.begin + i * size_ : panels_.end; }

  Range panels_;
  Index size_, count_;
};

/// The time that a marked product takes for a nonzero, in the tile's time for one vector.
struct MarkedPace {
  double per_vector;
  double least;  // since each multiply-add of a sum waits for the one before

  static MarkedPace of_rows(const Builder& builder) {
    // Narrow registers come with more multipliers for each load.
    return {builder.vector_bytes() > 16 ? 1.4 : 2.5, instruction_set().one_multiplier ? 5.0 : 10.0};
  }

  /// Here the choice changes the order of a sum, so it may depend on the instruction set alone.
  static MarkedPace of_weight_gradient(const Builder& builder) {
    const Index bytes = builder.vector_bytes();
    return bytes == 64 ? MarkedPace{1.2, 7} : MarkedPace{bytes == 32 ? 1.5 : 2.5, 12};
  }

  /// Whether a right operand of so many columns can pay for the marking of the left.
  bool suits(Index columns, Tiling tiling) const {
    return 2 * static_cast<double>(ceil_div(columns, tiling.lanes)) >= least;
  }

  /// The estimated time over the tile's, for `a` against so many columns.
  template <class T>
  double cost(const Routines<T>& simd, Extent extent, Matrix<T> a, Index columns) const {
    const Index rows = within(extent.rows / 8, 1, 4);
    const Index found =
        simd.count_nonzeros({rows, extent.columns}, {a.data, extent.rows / rows * a.stride});
    return static_cast<double>(found) / static_cast<double>(rows * extent.columns) *
           std::max(per_vector, least / static_cast<double>(ceil_div(columns, simd.lanes)));
  }
};

/// A sum that underflows to -0 stays so only where zeros are skipped. This bias of +0 evens that
/// out.
template <class T>
constexpr T kZeroBias[kMarkedVectors * 16] = {};

/// Some panels of packed weights.
template <class T>
Columns<T> columns_of(const Panels& layout, Range panels, const T* packed) {
  Columns<T> columns{layout.width(panels)};
  for (Index i = 0; i < panels.size(); ++i) columns.panels[i] = layout[panels.begin + i].in(packed);
  return columns;
}

/// Rows `k` of the same. A narrower last panel does not fit a region's shape, and is left out.
template <class T>
Region<T> region_of(const Panels& layout, Range panels, Range k, T* packed) {
  const Matrix<T> lead = layout[panels.begin].in(packed, k.begin);
  const Index alike = panels.size() - (layout[panels.end - 1].stride < lead.stride);
  return {lead.data, layout.depth() * lead.stride, alike, k.size() * lead.stride};
}

/// The terms in a block of a transposed operand. Each takes a cache line of its own beside B.
constexpr Index kTransposedTerms = 56;

/// Scratch elements for a Marked of so many rows.
inline Index marked_scratch(const Builder& builder, Index rows) {
  const Index marks = ceil_div(kChunkDepth, kTransposedTerms) * rows + builder.tiling.lanes;
  return rows * kMarkedVectors * builder.tiling.lanes + 2 * marks;
}

/// Some rows of a left operand over one chunk of a sum, with their nonzeros marked.
template <class T>
class Marked {
 public:
  /// `a` holds the operand, whose size is `extent`, or its transpose. The rows of a transposed one
  /// are units, not samples, so they may be paired for speed (see MarkedProduct::in_order).
  Marked(const Routines<T>& simd, Extent extent, Matrix<T> a, bool transposed, T* scratch)
      : simd_(simd),
        extent_(extent),
        a_(a),
        transposed_(transposed),
        terms_(even_piece(extent.columns, transposed ? kTransposedTerms : kMarkedTerms)),
        sums_{scratch, kMarkedVectors * simd.lanes},
        marks_(reinterpret_cast<Marks*>(sums_.row(extent.rows))) {
    for_blocks([&](Range k, Marks* marks) {
      transposed ? simd.mark_columns({k.size(), extent.rows}, a.from(k.begin), marks)
                 : simd.mark_rows({extent.rows, k.size()}, a.from(0, k.begin), marks);
    });
  }

  bool holds(Extent extent, Matrix<T> a) const {
    return a.data == a_.data && extent.rows == extent_.rows && extent.columns == extent_.columns;
  }

  /// Brings the product with `b` to the target. before(k) is called ahead of each block of terms,
  /// and returns what to fetch meanwhile.
  template <class Before>
  void times(const Columns<T>& b, const Target<T>& target, const Before& before) const {
    for_blocks([&](Range k, const Marks* marks) {
      simd_.marked_product({.rows = extent_.rows,
                            .marks = marks,
                            .a = transposed_ ? a_.row(k.begin) : a_.data + k.begin,
                            .a_row = transposed_ ? 1 : a_.stride,
                            .a_step = transposed_ ? a_.stride : 1,
                            .b = b.from(k.begin),
                            .in_order = !transposed_,
                            .sums = sums_,
                            .continues = k.begin > 0,
                            .target = k.end == extent_.columns ? target : Target<T>{},
                            .next = before(k)});
    });
  }

  /// Adds to `c` the terms that times() passes over: zeros, but NaN where `b` is not finite.
  void add_skipped(const Columns<T>& b, Matrix<T> c) {
    invert();
    times(b, {c, true}, [](Range) { return Region<T>{}; });
    invert();
  }

 private:
  template <class Body>
  void for_blocks(const Body& body) const {
    for (Index i = 0; i * terms_ < extent_.columns; ++i)
      body(piece_of(extent_.columns, terms_, i), marks_ + i * extent_.rows);
  }

  void invert() {
    for_blocks([&](Range k, Marks* marks) {
      for (Index m = 0; m < extent_.rows; ++m) marks[m] ^= ~Marks{} >> (kMarkedTerms - k.size());
    });
  }

  const Routines<T>& simd_;
  Extent extent_;
  Matrix<T> a_;
  bool transposed_;
  Index terms_;  // in a block
  Matrix<T> sums_;
  Marks* marks_;
};

}  // namespace fastnn::cpu
