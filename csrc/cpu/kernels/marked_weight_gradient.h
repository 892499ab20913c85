// A dense layer's weight gradient, x' dy, over the nonzeros of whichever operand has fewer.
#pragma once

#include <optional>

#include "cpu/kernels/marked.h"
#include "cpu/kernels/shards.h"

namespace fastnn::cpu {

class MarkedWeightGradient {
 public:
  MarkedWeightGradient(const Builder& builder, const op::ConvWeightGradient& op,
                       const Shards& shards)
      : op_(op),
        shards_(shards),
        panels_(builder.panels(op.convolution.weight())),
        groups_(panels_, {0, panels_.count()}, builder.tiling),
        pace_(MarkedPace::of_weight_gradient(builder)),
        skips_x_(may_skip(builder, op.x, op.dy)),
        skips_dy_(may_skip(builder, op.dy, op.x)),
        fetches_state_(shards.updates() && panels_.size() > builder.fitting(1024)) {}

  void add_needs(const Builder& builder, Needs& needs) const {
    if (!skips_x_ && !skips_dy_) return;
    const Index side = kMarkedVectors * builder.tiling.lanes;
    needs.scratch = side * (builder.tiling.panel + side) + marked_scratch(builder, side);
    // Tasks of less than a few cells would cut most of them in two.
    needs.most_tasks = shards_.count() * panels_.size() / (side * side * builder.threads);
  }

  /// Returns false, having done nothing, if there are too few zeros. The choice looks at all
  /// columns, so it is the same in every task.
  template <class T>
  bool try_run(const Task<T>& task, const Shard& shard) const {
    const auto cost = [&](Id id, Index size, Index other) {
      return pace_.cost(task.simd, {shard.rows.size(), size}, task[id].from(shard.rows.begin),
                        other);
    };
    constexpr double kToTranspose = 0.05;
    const Index inputs = panels_.depth(), outputs = op_.convolution.out_channels;
    const double by_x = skips_x_ ? cost(op_.x, inputs, outputs) : 1;
    const double by_dy = skips_dy_ ? cost(op_.dy, outputs, inputs) + kToTranspose : 1;
    if (std::min(by_x, by_dy) >= 1) return false;

    // Cells follow the panels, as the forward pass does.
    const Index lanes = task.simd.lanes, vectors = ceil_div(inputs, lanes);
    std::optional<Marked<T>> marked;  // neighbouring cells often have the same sparse part
    for (Range mine = shard.of(groups_.count() * vectors); mine.size() > 0;) {
      const Index group = mine.begin / vectors, first = mine.begin % vectors;
      const Index left = lesser(vectors - first, mine.size());
      const Index count = ceil_div(left, count_groups(left));
      mine.begin += count;
      const Cell cell{
          {first * lanes, lesser(inputs, (first + count) * lanes)}, groups_[group], by_dy < by_x};
      put(task, shard, cell, sum(task, shard, cell, marked));
    }
    return true;
  }

 private:
  /// Some inputs by a group of panels.
  struct Cell {
    Range k, panels;
    bool by_dy;  // dy is the sparse operand, so the sums come out transposed
  };

  /// Whole vectors are read of the other operand, which only rows in the arena have room for.
  bool may_skip(const Builder& builder, Id sparse, Id other) const {
    const Index rows = shards_.most_rows(builder);
    return rows >= 32 && rows <= kShortDepth && builder.size(sparse) >= 32 &&
           builder.program.tensors[other].home == Home::Rows &&
           pace_.suits(builder.size(other), builder.tiling);
  }

  /// The scratch memory holds a panel of the gradient, then the totals, then what Marked needs.
  template <class T>
  Matrix<T> sum(const Task<T>& task, const Shard& shard, const Cell& cell,
                std::optional<Marked<T>>& marked) const {
    const Routines<T>& simd = task.simd;
    const Matrix<T> x = task[op_.x].from(shard.rows.begin, cell.k.begin),
                    dy = task[op_.dy].from(shard.rows.begin, panels_[cell.panels.begin].column);
    const Matrix<T> sparse = cell.by_dy ? dy : x, dense = cell.by_dy ? x : dy;
    const Index inputs = cell.k.size(), outputs = panels_.width(cell.panels);
    Columns<T> b{cell.by_dy ? inputs : outputs};
    for (Index i = 0; i * simd.panel < b.count; ++i) b.panels[i] = dense.from(0, i * simd.panel);

    const Index depth = shard.rows.size(), chunk = even_piece(depth, kChunkDepth);
    const Index side = kMarkedVectors * simd.lanes;
    const Matrix<T> totals{task.scratch + side * simd.panel, side};
    size_t block = 0;
    for (Index first = 0; first < depth; first += chunk) {
      const Extent extent{cell.by_dy ? outputs : inputs, lesser(chunk, depth - first)};
      if (!marked || !marked->holds(extent, sparse.from(first)))
        marked.emplace(simd, extent, sparse.from(first), true, totals.row(side));
      bool finite = true;
      marked->times(b.from(first), {totals, first > 0, {.bias = kZeroBias<T>}}, [&](Range terms) {
        // Here the check costs little, since it loads what the block is about to read.
        finite &= simd.all_finite({terms.size(), b.count}, dense.from(first + terms.begin));
        return upcoming(task, shard, cell, block++, {first + terms.begin, first + terms.end});
      });
      if (!finite) marked->add_skipped(b.from(first), totals);
    }
    return totals;
  }

  template <class T>
  void put(const Task<T>& task, const Shard& shard, const Cell& cell, Matrix<T> totals) const {
    const Range k = cell.k;
    for (Index i = cell.panels.begin; i < cell.panels.end; ++i) {
      const Panels::Panel panel = panels_[i];
      const Index n = panel.column - panels_[cell.panels.begin].column,
                  width = panel.columns.size();
      shards_.put(task, shard, panel.row_offset(k.begin), k.size() * panel.stride,
                  [&](T* gradient) {
        const Matrix<T> to{gradient, panel.stride};
        if (cell.by_dy) return task.simd.transpose({width, k.size()}, totals.from(n), to, true);
        if (width < panel.stride) std::fill_n(gradient, k.size() * panel.stride, T(0));
        task.simd.copy({k.size(), width}, totals.from(0, n), to, {});
      });
    }
  }

  /// What to make ready for put() during block `index` of a cell's sum, which has `terms`.
  template <class T>
  Region<T> upcoming(const Task<T>& task, const Shard& shard, const Cell& cell, size_t index,
                     Range terms) const {
    if (T* const contested = shards_.contested(task, shard)) {
      const auto row = [&](Index term) {
        return cell.k.begin + cell.k.size() * term / shard.rows.size();
      };
      Region<T> part =
          region_of(panels_, cell.panels, {row(terms.begin), row(terms.end)}, contested);
      part.claimed = true;
      return part;
    }
    const auto state = task.state(op_.sink.weights, 0);
    if (!fetches_state_ || index >= state.size() || !state[index]) return {};
    return region_of(panels_, cell.panels, cell.k, state[index]);
  }

  op::ConvWeightGradient op_;
  Shards shards_;
  Panels panels_;
  Groups groups_;
  MarkedPace pace_;
  bool skips_x_, skips_dy_;
  bool fetches_state_;  // the weights and their moments outgrow the second-level cache
};

}  // namespace fastnn::cpu
