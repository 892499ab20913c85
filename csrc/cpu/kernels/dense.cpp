// Dense layers: the product with packed weights.
#include "cpu/kernels/marked.h"

namespace fastnn::cpu {
namespace {

constexpr Index kUnitRows = 6, kBlockRows = 10 * kTileRows;

/// The tile and the marked product add the same terms in the same order, so the choice between
/// them, which depends on the rows around a row, changes no result.
class Dense {
 public:
  Dense(Builder& builder, const op::Conv& op)
      : op_(op),
        panels_(builder.panels(op.convolution.weight())),
        block_(lesser(builder.rows(), kBlockRows)),
        pace_(MarkedPace::of_rows(builder)),
        may_skip_(builder.finite_weights()),
        skips_(may_skip_ && is_worth_a_look(builder)),
        groups_(panels_, {0, panels_.count()}, builder.tiling),
        shares_groups_(skips_ && groups_.count() >= builder.threads),
        x_rows_(builder.table(multiples(block_, builder.stride(op.x)))),
        y_rows_(builder.table(multiples(block_, builder.stride(op.y)))),
        steps_(builder.table(multiples(panels_.depth(), 1))) {}

  Needs needs(const Builder& builder) const {
    const auto [least_rows, heavy] = dense_slicing(builder, op_.convolution.weight());
    return {.name = "dense",
            .reads = {op_.x, op_.weight, op_.finish.bias, op_.finish.mask},
            .writes = {op_.y},
            .cycles = builder.product_cycles(1, panels_),
            .scratch = skips_ ? marked_scratch(builder, block_) : 0,
            .least_rows = least_rows,
            .most_tasks = skips_ ? 2 : kMaxElements,
            .heavy = heavy};
  }

  /// Shares follow the panels, so that a thread keeps its own weights in its cache.
  template <class T>
  void operator()(const Task<T>& task) const {
    for_each_rectangle(shares_groups_ ? groups_.count() : panels_.count(),
                       ceil_div(task.rows, kUnitRows), task.share, [&](Range mine, Range units) {
      const Range panels = shares_groups_ ? groups_.of(mine) : mine;
      const Index end = lesser(task.rows, units.end * kUnitRows);
      const Index height = even_piece(end - units.begin * kUnitRows, kBlockRows);
      for (Index m = units.begin * kUnitRows; m < end; m += height) {
        const Range rows{m, lesser(end, m + height)};
        is_sparse(task, rows, panels) ? run_marked(task, rows, panels)
                                      : run_tiles(task, rows, panels);
      }
    });
  }

 private:
  bool is_worth_a_look(const Builder& builder) const {
    constexpr Index kLeastMultiplyAdds = 8192;
    return pace_.suits(op_.convolution.out_channels, builder.tiling) && panels_.depth() >= 32 &&
           panels_.depth() <= kShortDepth && builder.rows() * panels_.size() > kLeastMultiplyAdds;
  }

  template <class T>
  bool is_sparse(const Task<T>& task, Range rows, Range panels) const {
    return skips_ && pace_.cost(task.simd, {rows.size(), panels_.depth()},
                                task[op_.x].from(rows.begin), panels_.width(panels)) < 1;
  }

  template <class T>
  Epilogue<T> epilogue(const Task<T>& task, Index row, Index column) const {
    Epilogue<T> epilogue = task.epilogue(op_.finish).from(row, column);
    if (may_skip_ && !epilogue.bias) epilogue.bias = kZeroBias<T>;
    return epilogue;
  }

  template <class T>
  void run_tiles(const Task<T>& task, Range rows, Range panels) const {
    const T* const packed = task[op_.weight].data;
    for (Index i = panels.begin; i < panels.end; ++i) {
      const Panels::Panel panel = panels_[i];
      const Index end = panel.row_offset(panels_.depth());
      multiply(task.simd,
               {.rows = rows.size(),
                .depth = panels_.depth(),
                .columns = panel.columns.size(),
                .a = task[op_.x].row(rows.begin),
                .a_rows = x_rows_.data(),
                .a_steps = steps_.data(),
                .b = panel.in(packed),
                .c = task[op_.y].row(rows.begin) + panel.column,
                .c_rows = y_rows_.data(),
                .epilogue = epilogue(task, rows.begin, panel.column),
                .next = {packed + end, lesser(panels_.size() - end, kChunkDepth * panel.stride)}});
    }
  }

  template <class T>
  void run_marked(const Task<T>& task, Range rows, Range panels) const {
    const T* const packed = task[op_.weight].data;
    const Index depth = panels_.depth(), chunk = even_piece(depth, kChunkDepth);
    const Groups groups(panels_, panels, {task.simd.lanes, task.simd.panel});
    // So many rows of a group's weights from row k on. A few samples would leave much of it unread.
    const auto block_at = [&](Index group, Index k, Index count) -> Region<T> {
      if (k >= depth || rows.size() < kUnitRows) return {};
      return region_of(panels_, groups[group], {k, lesser(depth, k + count)},
                       task[op_.weight].data);
    };
    for (Index first = 0; first < depth; first += chunk) {
      const Index end = lesser(depth, first + chunk);
      const Marked<T> x(task.simd, {rows.size(), end - first}, task[op_.x].from(rows.begin, first),
                        false, task.scratch);
      for (Index i = 0; i < groups.count(); ++i) {
        const Index column = panels_[groups[i].begin].column;
        const Target<T> y{task[op_.y].from(rows.begin, column), first > 0,
                          end == depth ? epilogue(task, rows.begin, column) : Epilogue<T>{}};
        x.times(columns_of(panels_, groups[i], packed).from(first), y, [&](Range k) {
          if (first + k.end < end) return block_at(i, first + k.end, k.size());
          return i + 1 < groups.count() ? block_at(i + 1, first, k.size())
                                        : block_at(0, end, k.size());
        });
      }
    }
  }

  op::Conv op_;
  Panels panels_;
  Index block_;
  MarkedPace pace_;
  bool may_skip_;  // in a plan of any size
  bool skips_;
  Groups groups_;
  bool shares_groups_;  // or else single panels
  std::vector<Index> x_rows_, y_rows_, steps_;
};

}  // namespace

Slicing dense_slicing(const Builder& builder, WeightShape shape) {
  // Weights beyond the first-level cache want longer slices. If those can be had, it is cheaper
  // for each thread to read all weights than for the threads to trade larger activations.
  constexpr Index kShortSlice = 12, kFairSlice = 2 * kTileRows, kLongSlice = 64;
  const Index rows = builder.rows(), size = builder.panels(shape).size();
  const Index slice = size > builder.fitting(32)
                          ? within(rows / builder.threads, kShortSlice, kLongSlice)
                          : kShortSlice;
  const bool sliced = slice >= kFairSlice && size <= builder.fitting(1024) &&
                      size <= rows * (shape.depth + shape.outputs);
  return {slice, is_heavy(builder, size) && !sliced};
}

void add_dense(Builder& builder, const op::Conv& op) {
  const Dense kernel(builder, op);
  builder.add(kernel.needs(builder), kernel);
}

}  // namespace fastnn::cpu
