// An instruction set is a table of routines: the innermost loops, over plain pointers. All that
// calls them is compiled once. Nothing here may pull shared library code into a routine.
#pragma once

#include <type_traits>

#include "core/formulas/losses.h"
#include "core/formulas/optimizers.h"
#include "core/formulas/winograd.h"
#include "core/geometry.h"
#include "core/random.h"

namespace fastnn::cpu {

template <class T>
struct Matrix {
  T* data = nullptr;
  Index stride = 0;

  FASTNN_INLINE T* row(Index i) const { return data + i * stride; }
  /// The part that starts at (row, column). A missing matrix stays missing.
  FASTNN_INLINE Matrix from(Index i, Index column = 0) const {
    return {data ? row(i) + column : nullptr, stride};
  }
  FASTNN_INLINE operator Matrix<const T>() const { return {data, stride}; }
};

struct Extent {
  Index rows, columns;
};

/// What happens to a result on its way to memory, in this order.
template <class T>
struct Epilogue {
  const T* bias = nullptr;  // one for each column
  bool relu = false;
  Matrix<const T> mask = {};  // zero the result where this is not positive

  FASTNN_INLINE Epilogue from(Index row, Index column) const {
    return {bias ? bias + column : nullptr, relu, mask.from(row, column)};
  }
};

/// Memory to fetch into the cache during a product: a line every `stride` elements of `size`.
template <class T>
struct Upcoming {
  static constexpr Index kLine = 64 / sizeof(T);
  const T* data = nullptr;
  Index size = 0, stride = kLine;
};

/// C(m, n) = the sum over k of A(m, k) B(k, n), one term after the other, for at most one panel of
/// columns. A(m, k) is a[a_rows[m] + a_steps[k]], which describes a matrix, its transpose, and the
/// patches under a convolution's windows alike. Row m of C starts at c[c_rows[m]].
template <class T>
struct Product {
  Index rows, depth, columns;
  const T* a;
  const Index *a_rows, *a_steps;
  Matrix<const T> b;
  T* c;
  const Index* c_rows;
  bool b_padded = true;     // whole vectors may be read past B's last column
  bool accumulate = false;  // add to C; its rows may then overlap
  bool lanewise = false;    // A(m, k) is a row too, and column n takes its element n
  Epilogue<T> epilogue = {};
  Upcoming<T> next = {};
};

/// A sparse matrix: for each row, the values that are not zero and the offsets of their rows of B.
/// Each list needs a vector of spare room.
template <class T>
struct Lists {
  using Offset = std::conditional_t<sizeof(T) == 4, std::int32_t, std::int64_t>;
  Matrix<T> values;
  Matrix<Offset> offsets;
  Offset* counts;
};

/// One vector of columns: where it lies in a row of B and of C, and how many lanes count.
struct Strip {
  Index in_b, in_c, width;
};
constexpr Index kMostStrips = 10;

/// Adds to each row of C the rows of B that its list names, times their values. It reads and writes
/// whole vectors, and C's rows may overlap.
template <class T>
struct SparseProduct {
  Index rows;
  Lists<T> lists;
  const T* b;
  T* c;
  const Index* c_rows;
  const Strip* strips = nullptr;
  Index vectors = 0;
};

/// Rewrites an element of the task's own with its value, so that other cores give up their copies
/// of its line while this one computes. A pass that only writes would wait 7 to 30 ns for each
/// line, and a prefetch for writing does not spare it that.
template <class T>
FASTNN_INLINE void claim(T* element) {
  volatile T* const same = element;
  *same = *same;
}

/// Memory to fetch into the cache, of any shape.
template <class T>
struct Region {
  T* data = nullptr;
  Index stride = 0, rows = 0, columns = 0;
  bool claimed = false;  // and not just fetched
};

/// Bit k is set if element k is not zero.
using Marks = std::uint64_t;
constexpr Index kMarkedTerms = 64, kMarkedVectors = 11, kMarkedPanels = 6;

/// Up to kMarkedVectors vectors, panel by panel. Only the last panel may have a stride of its own,
/// and whole vectors are read.
template <class T>
struct Columns {
  Index count;
  Matrix<const T> panels[kMarkedPanels] = {};

  FASTNN_INLINE Columns from(Index row) const {
    Columns rest = *this;
    for (Matrix<const T>& panel : rest.panels) panel = panel.from(row);
    return rest;
  }
};

/// Where finished sums go.
template <class T>
struct Target {
  Matrix<T> c = {};
  bool accumulate = false;
  Epilogue<T> epilogue = {};
};

/// Row m of the sums = the sum over its marked k of a[m * a_row + k * a_step] times row k of B.
template <class T>
struct MarkedProduct {
  Index rows;
  const Marks* marks;
  const T* a;
  Index a_row, a_step;
  Columns<T> b;
  bool in_order;     // or else the order of a row's terms depends on the marks of row m ^ 1
  Matrix<T> sums;    // with room for whole vectors
  bool continues;    // go on from the sums that are there
  Target<T> target;  // if there is none, the sums are left for the next product
  Region<T> next;
};

/// Adds the dot product of row m of A and row n of B to C(m, n), for each n in the marks of row m.
template <class T>
struct SampledProduct {
  Index rows;
  const Marks* marks;
  Matrix<const T> a;
  Columns<T> b;
  Matrix<T> c;
};

/// y = (x - center) * scale + shift, with a value of each for each column.
template <class T>
struct Affine {
  const T *center, *scale, *shift;
};

/// Adds this step's update to `size` weights.
template <class T>
struct Update {
  Index size;
  const T* gradient;
  T *weights, *first, *second;
};

template <class T>
struct LossRows {
  Extent extent;
  Index channels;
  Matrix<const T> y, target, sample_weight;
  Matrix<T> loss, dy;  // one value a row; and y's gradient
  T loss_scale, gradient_scale;
  formula::LossOptions<T> options;
  const T* class_weight;  // of cross-entropy
  bool labels, ignore_nan;
};

/// Some rows of one image's pooling. Pixels are `channels` apart.
struct Pooling {
  Window window;
  Index channels;
  Range rows;
};

/// A small grid of pixels, of which only `rows` by `columns` exist. The others count as zeros.
template <class T>
struct Patch {
  T* data;
  Index corner, row_step, column_step;  // the corner may lie outside the memory
  Range rows, columns;

  FASTNN_INLINE Index offset(Index y, Index x) const {
    return corner + y * row_step + x * column_step;
  }
  FASTNN_INLINE T* at(Index y, Index x) const { return data + offset(y, x); }
};

/// Between a patch and a matrix that has a row for each point, padded to whole vectors.
template <class T>
struct WinogradRoutines {
  using ToPoints = void (*)(Index channels, const Patch<const T>&, Matrix<T> points);
  /// The mask is laid out as the patch's data. Returns whether all was finite before the epilogue.
  using FromPoints = bool (*)(Index channels, Matrix<const T> points, const Patch<T>&,
                              const Epilogue<T>&);

  ToPoints from_inputs, from_weights, from_outputs;
  FromPoints to_outputs, to_weights;
};

template <class T>
struct Routines {
  using In = Matrix<const T>;
  using Out = Matrix<T>;

  Index lanes, panel;  // a panel is the columns of the widest tile

  void (*product)(const Product<T>&);
  void (*sparse_product)(const SparseProduct<T>&);
  /// List (cell, m) gets the values of row m whose winner is that cell, at offsets of column *
  /// lanes.
  void (*list_by_winner)(Extent, In values, In winners, Index cells, const Lists<T>&);
  /// List m gets the values of row m, at offsets of corners[column] + cells[winner].
  void (*list_by_row)(Extent, In values, In winners, const T* corners, const T* cells,
                      Index cell_count, const Lists<T>&);
  void (*marked_product)(const MarkedProduct<T>&);
  void (*sampled_product)(const SampledProduct<T>&);
  /// The marks of each row, or of each column with room for a vector more, of up to kMarkedTerms.
  void (*mark_rows)(Extent, In a, Marks*);
  void (*mark_columns)(Extent, In a, Marks*);
  Index (*count_nonzeros)(Extent, In a);
  /// c(m, n) = the dot product of row m of a and row n of b, both `depth` long.
  void (*dots)(Extent, Index depth, In a, In b, Out c);
  /// The sum of the rows of b, each times the first element of that row of a.
  void (*weighted_rows)(Extent, In a, In b, T* sums);
  /// Runs `rounds` of independent multiply-adds, and returns their count.
  double (*burn)(Index rounds);
  WinogradRoutines<T> winograd[kWinogradFormCount];

  /// Fills with zeros if there is no x.
  void (*copy)(Extent, In x, Out y, const Epilogue<T>&);
  /// Copies elements of any alignment, and meanwhile fetches those `ahead` bytes further on.
  void (*copy_ahead)(Index count, const std::byte* x, Index ahead, T* y);
  /// The extent is x's. Rows of y are padded with zeros to whole vectors if `pad` is set.
  void (*transpose)(Extent, In x, Out y, bool pad);
  /// y = bytes * scale + offset, rounded once.
  void (*from_bytes)(Index count, const std::uint8_t* bytes, double scale, double offset, T* y);
  bool (*all_finite)(Extent, In x);

  void (*add)(Extent, In a, In b, Out y, const Epilogue<T>&);
  void (*activate)(Activation, Extent, In x, Out y);
  void (*activate_backward)(Activation, Extent, In x, In dy, Out dx);
  void (*dropout)(Key key, double rate, Range elements, const T* x, T* y);
  void (*softmax)(bool logarithm, Extent, In x, Out y);
  void (*softmax_backward)(bool logarithm, Extent, In y, In dy, Out dx);

  /// `rows` are output rows, but input rows for the backward and spreading routines.
  void (*max_pool)(const Pooling&, const T* x, T* y, T* winners);
  void (*max_pool_backward)(const Pooling&, const T* dy, const T* winners, T* dx);
  void (*sum_pool)(const Pooling&, double scale, const T* x, T* y);
  void (*spread_pool)(const Pooling&, double scale, const T* x, T* y);

  void (*column_sums)(Extent, In x, double scale, T* sums);
  /// Each column's scaled sums of (a - a_center), and of that times (b - b_center). a_center may be
  /// null.
  void (*column_moments)(Extent, In a, const T* a_center, In b, const T* b_center, double scale,
                         T* sums, T* products);
  /// The center and the shift may be null.
  void (*affine)(Extent, In x, Affine<T>, Out y, const Epilogue<T>&);
  /// dx = scale * (dy - trend(x)).
  void (*detrend)(Extent, In dy, In x, Affine<T> trend, const T* scale, Out dx);
  void (*layer_norm)(Extent, double eps, In x, const T* weight, const T* bias, Out y);
  void (*layer_norm_backward)(Extent, double eps, In x, const T* weight, In dy, Out dx,
                              Out weighted);

  void (*element_loss)(int formula, const LossRows<T>&);
  void (*cross_entropy)(const LossRows<T>&);
  /// Leaves alone each weight whose update is not finite, and then returns false.
  bool (*update)(const formula::StepConstants&, const Update<T>&);
  T (*sum_squares)(Index count, const T* x);
};

}  // namespace fastnn::cpu
