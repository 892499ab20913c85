#include "cpu/kernels/conv_weight_gradient.h"

namespace fastnn::cpu {

void add_direct(Builder& builder, const op::ConvWeightGradient& op) {
  const DirectWeightGradient direct(builder, op);
  const Index rows = builder.rows(), size = direct.panels.size(), depth = direct.panels.depth();
  const Index count = direct.panels.count(), pixels = op.convolution.window.out_pixels();
  Needs needs{.name = "conv-weights",
              .reads = {op.x, op.dy},
              .cycles = builder.product_cycles(pixels, direct.panels),
              .scratch = direct.scratch()};

  // Weights smaller than a sample get a gradient for each, while the sample is in the cache.
  const Index bands = direct.patches.blocking.bands();
  if (rows >= 16 && bands <= 256 && pixels >= 2 * kTileRows &&
      2 * size <= builder.size(op.x) + builder.size(op.dy)) {
    const Id partials = builder.program.add_rows(size);
    needs.writes = {partials};
    builder.add(needs, [=](const auto& task) {
      for_each_row(task, count, [&](Index row, Range mine) {
        direct.compute(task, {row, row + 1}, {0, bands}, mine, {0, depth}, task[partials].row(row));
      });
    });
    return add_total(builder, partials, rows, builder.stride(partials), size, op.sink);
  }

  const Index height = round_up(even_piece(depth, 16 * kTileRows), kTileRows);
  const Index cuts = ceil_div(depth, height), blocks = direct.patches.blocking.count(rows);
  const Index shards = count_shards(blocks, rows * pixels, size, count * cuts);
  const Id partials = builder.single(shards * size);
  needs.scope = Scope::Batch;
  needs.pieces = shards * cuts * count;
  needs.writes = {partials};
  builder.add(needs, [=](const auto& task) {
    // Narrow panels go together, so that they share the copy of each block.
    for_each_rectangle(shards * cuts, count, task.share, [&](Range units, Range mine) {
      for (Index unit = units.begin; unit < units.end; ++unit) {
        const Index shard = unit / cuts;
        direct.compute(task, {0, rows}, Share{shard, shards}.of(blocks), mine,
                       piece_of(depth, height, unit % cuts), task[partials].data + shard * size);
      }
    });
  });
  add_total(builder, partials, shards, size, size, op.sink);
}

}  // namespace fastnn::cpu
