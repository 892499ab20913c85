// Dense layers with so few outputs that the vectors are better spent along the inputs.
#include "cpu/kernels/linear.h"

namespace fastnn::cpu {

bool is_narrow(const Builder& builder, WeightShape shape) {
  // Adding up the lanes of one result costs about as much as eight more vectors.
  const Index lanes = builder.tiling.lanes, vectors = ceil_div(shape.depth, lanes) + 8;
  return 2 * shape.outputs <= lanes && 4 * shape.outputs * vectors <= 3 * shape.depth &&
         shape.depth <= kChunkDepth * lanes;
}

void add_narrow_dense(Builder& builder, const op::Conv& op) {
  const WeightShape shape = op.convolution.weight();
  const Id plain = builder.derived(shape.size());
  builder.add({.name = "unpack",
               .scope = Scope::Prepare,
               .reads = {op.weight},
               .writes = {plain},
               .cycles = builder.pass_cycles(builder.size(op.weight), 4)},
              [=, panels = builder.panels(shape)](const auto& task) {
    panels.unpack(task[op.weight].data, task[plain].data, task.share);
  });
  builder.add({.name = "narrow-dense",
               .reads = {op.x, plain, op.finish.bias, op.finish.mask},
               .writes = {op.y},
               .cycles = builder.row_cycles(op.x, static_cast<double>(shape.outputs))},
              [=](const auto& task) {
    const Range rows = task.share.of(task.rows);
    const Extent extent{rows.size(), shape.outputs};
    const auto y = task[op.y].from(rows.begin);
    task.simd.dots(extent, shape.depth, task[op.x].from(rows.begin),
                   {task[plain].data, shape.depth}, y);
    task.simd.copy(extent, y, y, task.epilogue(op.finish).from(rows.begin, 0));
  });
}

/// The gradient's transpose, dy' x, a panel of inputs at a time.
void add_narrow_dense(Builder& builder, const op::ConvWeightGradient& op) {
  const WeightShape shape = op.convolution.weight();
  const Index rows = builder.rows(), lanes = builder.tiling.lanes, width = builder.tiling.panel;
  const Index size = shape.depth * lanes, pieces = ceil_div(shape.depth, width);
  const Index shards = count_shards(rows, rows, size, pieces);
  const Id partials = shards > 1 ? builder.single(shards * size) : kNone;
  builder.table_bytes += ceil_div(rows, shards) * sizeof(Index);

  builder.add({.name = "narrow-dense-weights",
               .scope = Scope::Batch,
               .reads = {op.x, op.dy},
               .writes = {shards > 1 ? partials : target_of(op.sink)},
               .cycles = builder.row_cycles(op.x, static_cast<double>(shape.outputs)) +
                         builder.pass_cycles(size, 14),
               .scratch = 2 * width * lanes,
               .pieces = shards * pieces},
              [=, outputs = multiples(shape.outputs, 1),
               samples = multiples(ceil_div(rows, shards), builder.stride(op.dy)),
               sum_rows = multiples(shape.outputs, width)]<class T>(const Task<T>& task) {
    const Range units = task.share.of(shards * pieces);
    for (Index unit = units.begin; unit < units.end; ++unit) {
      const Index shard = unit / pieces;
      const Range batch = Share{shard, shards}.of(rows),
                  k = piece_of(shape.depth, width, unit % pieces);
      multiply(task.simd, {.rows = shape.outputs,
                           .depth = batch.size(),
                           .columns = k.size(),
                           .a = task[op.dy].row(batch.begin),
                           .a_rows = outputs.data(),
                           .a_steps = samples.data(),
                           .b = task[op.x].from(batch.begin, k.begin),
                           .c = task.scratch,
                           .c_rows = sum_rows.data(),
                           .b_padded = false});
      T* const gradient = shards > 1 ? task[partials].data + shard * size + k.begin * lanes
                                     : task.scratch + width * lanes;
      task.simd.transpose({shape.outputs, k.size()}, {task.scratch, width}, {gradient, lanes},
                          true);
      if (shards == 1) task.deliver(op.sink, k.begin * lanes, gradient, k.size() * lanes);
    }
  });
  if (shards > 1) add_total(builder, partials, shards, size, size, op.sink);
}

}  // namespace fastnn::cpu
