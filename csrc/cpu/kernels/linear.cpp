// Chooses the algorithm for a linear layer, from its shape alone.
#include "cpu/kernels/tiles.h"

namespace fastnn::cpu {
namespace {

/// The convolution from the output side of `c` to its input side, if `c` has no stride.
Convolution mirrored(Convolution c) {
  for (Axis* axis : {&c.window.height, &c.window.width}) {
    std::swap(axis->in, axis->out);
    axis->before = axis->span() - 1 - axis->before;
  }
  std::swap(c.in_channels, c.out_channels);
  return c;
}

}  // namespace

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

void lower(Builder& builder, const op::Conv& op) {
  if (const auto tiles = Tiles::cheapest(builder, op.convolution))
    return add_winograd(builder, op, *tiles);
  if (!op.convolution.dense()) return add_direct(builder, op);
  add_dense(builder, builder.panels(op.convolution.weight()), op.x, op.weight, op.y, op.finish);
}

void lower(Builder& builder, const op::ConvTranspose& op) {
  const Convolution back = mirrored(op.convolution);
  if (!op.convolution.dense() && !Tiles::cheapest(builder, back)) return add_direct(builder, op);
  lower(builder,
        op::Conv{back, op.x, add_mirrored(builder, op.convolution, op.weight), op.y, op.finish});
}

void lower(Builder& builder, const op::ConvWeightGradient& op) {
  if (const auto tiles = Tiles::cheapest(builder, op.convolution))
    return add_winograd(builder, op, *tiles);
  if (!op.convolution.dense()) return add_direct(builder, op);
  add_dense_weight_gradient(builder, op);
}

}  // namespace fastnn::cpu
