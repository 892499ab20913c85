// Every matrix product, as C[m][n] = sum over k of A(m, k) B(n, k). Dense layers and the three
// passes of a convolution differ only in how m, n and k lead to an element.
#pragma once

#include "cuda/frame.h"

namespace fastnn::cuda {

/// An offset in elements, and a position in an image for telling it from the padding.
struct alignas(16) Place {
  Index offset = 0;
  int y = 0, x = 0;
};

/// One index of a product, read as three digits such as (sample, y, x) or (tap y, tap x, channel).
class Walk {
 public:
  struct Digit {
    Index count = 1, stride = 0, dy = 0, dx = 0;
  };

  Walk(Digit outer, Digit middle, Digit inner, Place origin = {})
      : count(narrow(outer.count * middle.count * inner.count)),
        middle_(middle.count),
        inner_(inner.count),
        origin_(origin),
        steps_{step_of(outer), step_of(middle), step_of(inner)} {}
  Walk(Index count, Index stride) : Walk({}, {}, {count, stride}) {}

  /// An index past the end lies outside every image.
  __device__ Place at(int index) const {
    const auto [rest, inner] = inner_.divide(index);
    const auto [outer, middle] = middle_.divide(rest);
    const auto& [a, b, c] = steps_;
    if (index >= count) return {0, -static_cast<int>(kMostCount), 0};
    return {origin_.offset + outer * a.offset + middle * b.offset + inner * c.offset,
            origin_.y + outer * a.y + middle * b.y + inner * c.y,
            origin_.x + outer * a.x + middle * b.x + inner * c.x};
  }

  /// Whether each `size` indices in a row are neighbours in memory, from a multiple of `size` on.
  bool runs_in(int size) const {
    const Place step = steps_[2];
    return step.offset == 1 && step.y == 0 && step.x == 0 && inner_.value() % size == 0 &&
           (origin_.offset | steps_[0].offset | steps_[1].offset) % size == 0;
  }
  /// Whether all offsets are multiples of `size`.
  bool keeps_to(int size) const {
    return (origin_.offset | steps_[0].offset | steps_[1].offset | steps_[2].offset) % size == 0;
  }

  int count;

 private:
  static Place step_of(Digit digit) {
    if (digit.count <= 1) return {};
    return {digit.stride, static_cast<int>(digit.dy), static_cast<int>(digit.dx)};
  }

  Divisor middle_, inner_;
  Place origin_, steps_[3];
};

template <class T>
struct Operand {
  const T* data;
  Walk outer, depth;  // m or n, and k
  Index group_stride;
  bool deep;                  // neighbours in memory differ in k
  int height = 1, width = 1;  // it is zero outside of these
  bool in_packets = false;    // set at the launch

  __device__ bool holds(Place a, Place b) const {
    return static_cast<unsigned>(a.y + b.y) < static_cast<unsigned>(height) &&
           static_cast<unsigned>(a.x + b.x) < static_cast<unsigned>(width);
  }
};

/// C, whose columns are neighbours in memory.
template <class T>
struct Result {
  T* data;
  Walk rows, mask_rows;
  Index group_stride;
  int bias_stride = 0;  // from group to group
  Epilogue<T> epilogue = {};

  __device__ void store(int group, Index row, Index mask_row, int column, T value) const {
    const Index offset = group * group_stride + column;
    data[row + offset] = epilogue(value, group * bias_stride + column, mask_row + offset);
  }
  __device__ void store(int group, int row, int column, T value) const {
    store(group, rows.at(row).offset, mask_rows.at(row).offset, column, value);
  }
};

/// `groups` products of the same sizes.
struct Extents {
  Index groups, rows, columns, depth;

  Index outputs() const { return groups * rows * columns; }
};

/// How a product is divided among blocks. It depends on sizes alone, and fixes the order of sums.
struct Cut {
  enum class Tile : std::uint8_t { Large, Medium, Small, None };

  Cut(Extents extents, Dtype dtype, bool tf32);
  std::string describe() const;

  Tile tile = Tile::None;  // without one, each thread computes one output
  int splits = 1, split_depth = 0;
  bool tf32;
};

/// What the kernels get. Split s of group g goes to group s * groups + g of the result.
template <class T>
struct Product {
  Operand<T> a, b;
  Result<T> c;
  int groups, split_depth = 0;
};

/// Leaves a matrix (splits, groups * rows * columns) in `partials`, whose columns sum to C.
template <class T>
void multiply_in_parts(const Cut& cut, const Operand<T>& a, const Operand<T>& b, int groups,
                       T* partials, cudaStream_t stream);

/// Needs `partials` only if the cut has several splits.
template <class T>
void multiply(const Cut& cut, const Product<T>& product, T* partials, cudaStream_t stream);

}  // namespace fastnn::cuda
