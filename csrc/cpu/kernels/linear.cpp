// Chooses the algorithm for a linear layer, from its shape alone.
#include "cpu/kernels/pooled.h"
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

/// Adds the fastest algorithm for a forward pass or a weight gradient, given its cheapest tiles.
template <class Operation>
void add_fastest(Builder& builder, const Operation& op, const std::optional<Tiles>& tiles) {
  if (op.convolution.dense()) {
    return is_narrow(builder, op.convolution.weight()) ? add_narrow_dense(builder, op)
                                                       : add_dense(builder, op);
  }
  if (tiles) return add_winograd(builder, op, *tiles);
  if (const Index factor = widening(builder, op.convolution); factor > 1)
    return add_widened(builder, op, factor);
  add_direct(builder, op);
}

/// Adds a gradient's sparse pass over `lists` lists a sample, if there is one and it is the
/// fastest.
template <class Operation>
bool try_pooled(Builder& builder, const Operation& op, Id gradient, Index lists,
                const std::optional<Tiles>& tiles) {
  const Convolution& c = op.convolution;
  const PooledGradient* const dy = builder.pooled_gradient(gradient, c.out_channels);
  // A Reshape may lie between the two layers.
  if (!dy || dy->window.height.in != c.window.height.out) return false;
  const double usual =
      tiles ? tiles->cycles(builder)
            : builder.product_cycles(c.window.out_pixels(), builder.panels(c.weight()));
  const double cycles = pooled_cycles(builder, c, dy->window, lists);
  if (cycles > usual + builder.row_cycles(gradient, 2)) return false;
  add_pooled(builder, op, *dy, cycles);
  return true;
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
  add_fastest(builder, op, Tiles::cheapest(builder, op.convolution));
}

void lower(Builder& builder, const op::ConvTranspose& op) {
  if (is_sampled(builder, op)) return add_sampled_dense(builder, op);
  const Convolution c = op.convolution, back = mirrored(c);
  const auto tiles = Tiles::cheapest(builder, back);
  const bool is_gradient = op.finish.bias == kNone && !op.finish.relu;
  if (is_gradient && try_pooled(builder, op, op.x, c.window.out_pixels(), tiles)) return;
  if (!c.dense() && !tiles) return add_direct(builder, op);
  add_fastest(builder, op::Conv{back, op.x, add_mirrored(builder, c, op.weight), op.y, op.finish},
              tiles);
}

void lower(Builder& builder, const op::ConvWeightGradient& op) {
  const Convolution c = op.convolution;
  const auto tiles = Tiles::cheapest(builder, c);
  const Index lists = c.out_channels * ceil_div(c.in_size(), builder.fitting(32));
  if (c.dense() || !try_pooled(builder, op, op.dy, lists, tiles)) add_fastest(builder, op, tiles);
}

}  // namespace fastnn::cpu
