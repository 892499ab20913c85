// Transposed copies of packed weights, for the passes that run from a layer's output to its input.
#include "cpu/kernels/linear.h"

namespace fastnn::cpu {
namespace {

class Transposer {
 public:
  Transposer(const Builder& builder, WeightShape shape)
      : source_(builder.panels(shape)), per_group_(source_.count() / shape.groups) {}

  /// The source's rows from `first_row` on become the columns of `target`, which lies at `offset`,
  /// and the source's columns become its rows from `target_row` on.
  void plan(Index first_row, const Panels& target, Index offset, Index target_row) {
    for (Index i = 0; i < target.count(); ++i) {
      const Panels::Panel to = target[i];
      for (Index j = 0; j < per_group_; ++j) {
        const Panels::Panel from = source_[to.group * per_group_ + j];
        blocks_.push_back({{to.columns.size(), from.columns.size()},
                           from.row_offset(first_row + to.columns.begin),
                           from.stride,
                           offset + to.row_offset(target_row + from.columns.begin),
                           to.stride});
      }
    }
  }

  /// Adds the kernel, and returns the tensor of `size` elements that it fills.
  Id add_to(Builder& builder, Id weights, Index size) const {
    const Id transposed = builder.derived(size);
    builder.add({.name = "transpose",
                 .scope = Scope::Prepare,
                 .reads = {weights},
                 .writes = {transposed},
                 .cycles = builder.pass_cycles(size, 3)},
                [=, blocks = blocks_](const auto& task) {
      const auto from = task[weights].data, to = task[transposed].data;
      const Range mine = task.share.of(std::ssize(blocks));
      for (const Block& b : std::span(blocks).subspan(mine.begin, mine.size())) {
        task.simd.transpose(b.extent, {from + b.from, b.from_stride}, {to + b.to, b.to_stride},
                            true);
      }
    });
    return transposed;
  }

 private:
  struct Block {
    Extent extent;
    Index from, from_stride, to, to_stride;
  };

  Panels source_;
  Index per_group_;
  std::vector<Block> blocks_;
};

}  // namespace

Id add_transposed(Builder& builder, WeightShape shape, Id weights, const std::vector<Range>& ranges,
                  std::vector<TransposedRows>& parts) {
  Transposer transposer(builder, shape);
  Index size = 0;
  for (const Range k : ranges) {
    parts.push_back({k, builder.panels({shape.groups, k.size(), shape.outputs}), size});
    transposer.plan(k.begin, parts.back().panels, size, 0);
    size += parts.back().panels.size();
  }
  return transposer.add_to(builder, weights, size);
}

Id add_mirrored(Builder& builder, const Convolution& c, Id weights) {
  const Index taps = c.window.taps();
  const Panels target = builder.panels({1, c.in_channels, taps * c.out_channels});
  Transposer transposer(builder, c.weight());
  for (Index tap = 0; tap < taps; ++tap) {
    transposer.plan(tap * c.in_channels, target, 0, (taps - 1 - tap) * c.out_channels);
  }
  return transposer.add_to(builder, weights, target.size());
}

}  // namespace fastnn::cpu
