// A dense layer's weight gradient, as pieces of the weights over shards of the batch.
#pragma once

#include "cpu/kernels/linear.h"

namespace fastnn::cpu {

/// A task's work in one shard.
struct Shard {
  Index index;
  Range rows;
  Range pieces;  // of `count`
  Index count;

  /// As large a part of some other units.
  Range of(Index units) const {
    return {ceil_div(units * pieces.begin, count), ceil_div(units * pieces.end, count)};
  }
};

class Shards {
 public:
  /// For a packed gradient of `size` elements, which threads can divide into `pieces`.
  Shards(Builder& builder, const op::ConvWeightGradient& op, Index size, Index pieces)
      : op_(op),
        size_(size),
        pieces_(pieces),
        count_(count_shards(builder.rows(), builder.rows(), size, pieces)),
        partials_(count_ > 1 ? builder.single(count_ * size) : kNone),
        all_read_weights_(!dense_slicing(builder, op.convolution.weight()).heavy) {}

  /// With one shard, each piece of the gradient is applied while it is still in the cache.
  bool updates() const { return count_ == 1; }
  Index count() const { return count_; }
  Index most_rows(const Builder& builder) const { return ceil_div(builder.rows(), count_); }

  /// The offsets of a shard's rows in a tensor.
  std::vector<Index> samples(Builder& builder, Id id) const {
    return builder.table(multiples(most_rows(builder), builder.stride(id)));
  }

  /// Adds the kernel that calls body(task, shard), and the one that sums the shards.
  template <class Body>
  void add(Builder& builder, Needs needs, Body body) const {
    needs.scope = Scope::Batch;
    needs.reads = {op_.x, op_.dy};
    needs.writes = {updates() ? target_of(op_.sink) : partials_};
    needs.pieces = count_ * pieces_;
    builder.add(needs, [body, count = count_, pieces = pieces_](const auto& task) {
      for_each_rectangle(count, pieces, task.share, [&](Range shards, Range mine) {
        for (Index i = shards.begin; i < shards.end; ++i)
          body(task, Shard{i, Share{i, count}.of(task.rows), mine, pieces});
      });
    });
    if (!updates()) add_total(builder, partials_, count_, size_, size_, op_.sink);
  }

  /// The packed array that put() ends up writing, if other threads hold copies of it. Else null.
  template <class T>
  T* contested(const Task<T>& task, const Shard& shard) const {
    if (task.share.count == 1) return nullptr;
    return !updates()          ? partial(task, shard)
           : all_read_weights_ ? task[target_of(op_.sink)].data
                               : nullptr;
  }

  /// Has fill(gradient) write `count` elements of a shard's gradient, those from `offset` on. They
  /// may lie at the start of the scratch memory.
  template <class T, class Fill>
  void put(const Task<T>& task, const Shard& shard, Index offset, Index count,
           const Fill& fill) const {
    fill(updates() ? task.scratch : partial(task, shard) + offset);
    if (updates()) task.deliver(op_.sink, offset, task.scratch, count);
  }

 private:
  template <class T>
  T* partial(const Task<T>& task, const Shard& shard) const {
    return task[partials_].data + shard.index * size_;
  }

  op::ConvWeightGradient op_;
  Index size_, pieces_, count_;
  Id partials_;
  bool all_read_weights_;
};

}  // namespace fastnn::cpu
