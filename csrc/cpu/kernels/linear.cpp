// Chooses the algorithm for a linear layer, from its shape alone, and derives the weights' forms.
#include "cpu/kernels/linear.h"

namespace fastnn::cpu {

void lower(Builder& builder, const op::Pack& op) {
  builder.add({.name = "pack",
               .scope = Scope::Prepare,
               .writes = {op.packed},
               .cycles = builder.pass_cycles(builder.size(op.packed), 4)},
              [op, panels = builder.panels(op.shape)](const auto& task) {
    panels.pack(task[op.plain].data, task[op.packed].data, task.share);
  });
}

void lower(Builder& builder, const op::Unpack& op) {
  builder.add({.name = "unpack",
               .scope = Scope::Batch,
               .reads = {op.packed},
               .cycles = builder.pass_cycles(builder.size(op.packed), 4)},
              [op, panels = builder.panels(op.shape)](const auto& task) {
    panels.unpack(task[op.packed].data, task[op.plain].data, task.share);
  });
}

Id add_transposed(Builder& builder, WeightShape shape, Id weights, const std::vector<Range>& ranges,
                  std::vector<TransposedRows>& parts) {
  struct Block {
    Extent extent;
    Index from, from_stride, to, to_stride;
  };
  const Panels source = builder.panels(shape);
  const Index per_group = source.count() / shape.groups;
  std::vector<Block> blocks;
  Index size = 0;
  for (const Range k : ranges) {
    const Panels panels = builder.panels({shape.groups, k.size(), shape.outputs});
    parts.push_back({k, panels, size});
    for (Index i = 0; i < panels.count(); ++i) {
      const Panels::Panel to = panels[i];
      for (Index j = 0; j < per_group; ++j) {
        const Panels::Panel from = source[to.group * per_group + j];
        blocks.push_back({{to.columns.size(), from.columns.size()},
                          from.row_offset(k.begin + to.columns.begin),
                          from.stride,
                          size + to.row_offset(from.columns.begin),
                          to.stride});
      }
    }
    size += panels.size();
  }
  const Id transposed = builder.derived(size);
  builder.add({.name = "transpose",
               .scope = Scope::Prepare,
               .reads = {weights},
               .writes = {transposed},
               .cycles = builder.pass_cycles(size, 3)},
              [=](const auto& task) {
    const auto from = task[weights].data, to = task[transposed].data;
    const Range mine = task.share.of(std::ssize(blocks));
    for (const Block& b : std::span(blocks).subspan(mine.begin, mine.size())) {
      task.simd.transpose(b.extent, {from + b.from, b.from_stride}, {to + b.to, b.to_stride}, true);
    }
  });
  return transposed;
}

void lower(Builder& builder, const op::Conv& op) {
  if (!op.convolution.dense()) return add_direct(builder, op);
  add_dense(builder, builder.panels(op.convolution.weight()), op.x, op.weight, op.y, op.finish);
}

void lower(Builder& builder, const op::ConvTranspose& op) {
  if (!op.convolution.dense()) return add_direct(builder, op);
  const WeightShape shape = op.convolution.weight();
  std::vector<TransposedRows> parts;
  const Id transposed = add_transposed(builder, shape, op.weight, {{0, shape.depth}}, parts);
  add_dense(builder, parts[0].panels, op.x, transposed, op.y, op.finish);
}

void lower(Builder& builder, const op::ConvWeightGradient& op) {
  if (!op.convolution.dense()) return add_direct(builder, op);
  add_dense_weight_gradient(builder, op);
}

}  // namespace fastnn::cpu
