// The algorithms behind dense layers and convolutions, and the parts that they share.
#pragma once

#include "cpu/kernels/lower.h"
#include "cpu/multiply.h"

namespace fastnn::cpu {

// dense.cpp
void add_dense(Builder& builder, const op::Conv& op);

/// How the threads share a product with a dense layer's weights, in the terms of Needs.
struct Slicing {
  Index least_rows;
  bool heavy;
};
Slicing dense_slicing(const Builder& builder, WeightShape shape);

// dense_weight_gradient.cpp
void add_dense(Builder& builder, const op::ConvWeightGradient& op);

// sampled_dense.cpp
/// Whether an input gradient is better computed only where a ReLU lets it through.
bool is_sampled(const Builder& builder, const op::ConvTranspose& op);
void add_sampled_dense(Builder& builder, const op::ConvTranspose& op);

// narrow_dense.cpp
bool is_narrow(const Builder& builder, WeightShape shape);
void add_narrow_dense(Builder& builder, const op::Conv& op);
void add_narrow_dense(Builder& builder, const op::ConvWeightGradient& op);

// conv.cpp, conv_transpose.cpp, conv_weight_gradient.cpp
void add_direct(Builder& builder, const op::Conv& op);
void add_direct(Builder& builder, const op::ConvTranspose& op);
void add_direct(Builder& builder, const op::ConvWeightGradient& op);

// widened.cpp
/// How many outputs should count as one pixel: 1 unless more are clearly faster.
Index widening(const Builder& builder, Convolution c);
void add_widened(Builder& builder, const op::Conv& op, Index factor);
void add_widened(Builder& builder, const op::ConvWeightGradient& op, Index factor);

// transposed_weights.cpp
/// Rows [k.begin, k.end) of each of a weight's matrices, transposed and packed again.
struct TransposedRows {
  Range k;
  Panels panels;
  Index offset;  // in the tensor that holds all of them
};
/// Derives those for each of `ranges` from `weights`, into the tensor that it returns.
Id add_transposed(Builder& builder, WeightShape shape, Id weights, const std::vector<Range>& ranges,
                  std::vector<TransposedRows>& parts);
/// Derives the weights of an ungrouped `c` with the taps reversed, and inputs and outputs swapped.
Id add_mirrored(Builder& builder, const Convolution& c, Id weights);

/// Whether weights are too large for each thread to read all of them for a few rows.
inline bool is_heavy(const Builder& builder, Index weights) {
  return weights > builder.fitting(256);
}

// gradients.cpp
/// Adds `count` partial gradients, lying `stride` apart in `partials`, and delivers the sum.
void add_total(Builder& builder, Id partials, Index count, Index stride, Index size,
               const Sink& sink);
/// Into how many shards to cut a sum over the batch that has `units` indivisible parts, `terms`
/// terms, and a result of `size` elements which threads can already split into `pieces`.
Index count_shards(Index units, Index terms, Index size, Index pieces);

}  // namespace fastnn::cpu
