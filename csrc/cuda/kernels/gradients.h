// Finishing gradients: their last sums, clipping, and the update.
#pragma once

#include "cuda/kernels/columns.h"

namespace fastnn::cuda {

template <class T>
struct Total {
  ColumnSums sums;
  Pixels<T> x;
  Destination<T> destination;

  Index blocks() const { return sums.blocks(); }

  __device__ void operator()(int block) const {
    sums(block, [&](int line, int column) -> double { return x.at(line, column); },
         [&](int, int column, double sum) { destination.deliver(column, static_cast<T>(sum)); });
  }
};

/// A gradient in pieces, one for each block.
struct Pieces {
  static constexpr int kSize = 16 * kBlock;
  int size;

  Index count() const { return ceil_div(size, kSize); }

  template <class Body>
  __device__ void each(int block, const Body& body) const {
    const int end = Least{}(size, (block + 1) * kSize);
    for (int i = block * kSize + thread_index(); i < end; i += kBlock) body(i);
  }
};

/// In double, since the very gradients that clipping is for may overflow a float when squared.
template <class T>
struct Squares {
  Pieces pieces;
  const T* gradient;
  double* squares;

  Index blocks() const { return pieces.count(); }

  __device__ void operator()(int block) const {
    double sum = 0;
    pieces.each(block, [&](int i) { sum += static_cast<double>(gradient[i]) * gradient[i]; });
    sum = fold_block(sum);
    if (thread_index() == 0) squares[block] = sum;
  }
};

template <class T>
struct Clip {
  Pieces pieces;
  const double* squares;  // of all pieces of all gradients
  int count;
  const Chunk* chunk;
  Destination<T> destination;

  Index blocks() const { return pieces.count(); }

  __device__ void operator()(int block) const {
    double sum = 0;
    for (int i = thread_index(); i < count; i += kBlock) sum += squares[i];
    const double ratio = chunk->clip_norm / (std::sqrt(fold_block(sum)) + 1e-6);
    const auto scale = static_cast<T>(chunk->clip_norm == 0 || ratio > 1 ? 1 : ratio);
    const auto limit = static_cast<T>(chunk->clip_value > 0 ? chunk->clip_value : INFINITY);
    pieces.each(block, [&](int i) {
      const T value = destination.gradient[i] * scale;
      destination.update(i, value > limit ? limit : value < -limit ? -limit : value);
    });
  }
};

}  // namespace fastnn::cuda
