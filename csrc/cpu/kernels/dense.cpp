// Dense layers: the product with packed weights, and the weights' gradient.
#include "cpu/kernels/linear.h"

namespace fastnn::cpu {

constexpr Index kUnitRows = 6, kBlockRows = 10 * kTileRows;

void add_dense(Builder& builder, const Panels& panels, Id x, Id weights, Id y,
               const Finish& finish) {
  const Index block = lesser(builder.rows(), kBlockRows);
  builder.table_bytes += (2 * block + panels.depth()) * sizeof(Index);
  builder.add({.name = "dense",
               .reads = {x, weights, finish.bias, finish.mask},
               .writes = {y},
               .cycles = builder.product_cycles(1, panels),
               .least_rows = 12,
               .heavy = is_heavy(builder, panels.size())},
              [=, x_rows = multiples(block, builder.stride(x)),
               y_rows = multiples(block, builder.stride(y)),
               steps = multiples(panels.depth(), 1)]<class T>(const Task<T>& task) {
    const Matrix<T> in = task[x], out = task[y];
    const T* const packed = task[weights].data;
    const Epilogue<T> epilogue = task.epilogue(finish);
    // Shares follow the panels, so that a thread keeps its own weights in its cache.
    for_each_rectangle(panels.count(), ceil_div(task.rows, kUnitRows), task.share,
                       [&](Range mine, Range units) {
      const Range rows{units.begin * kUnitRows, lesser(task.rows, units.end * kUnitRows)};
      const Index height = even_piece(rows.size(), kBlockRows);
      for (Index m = rows.begin; m < rows.end; m += height) {
        for (Index i = mine.begin; i < mine.end; ++i) {
          const Panels::Panel panel = panels[i];
          const Index end = panel.row_offset(panels.depth());
          multiply(task.simd, {.rows = lesser(height, rows.end - m),
                               .depth = panels.depth(),
                               .columns = panel.columns.size(),
                               .a = in.row(m),
                               .a_rows = x_rows.data(),
                               .a_steps = steps.data(),
                               .b = panel.in(packed),
                               .c = out.row(m) + panel.column,
                               .c_rows = y_rows.data(),
                               .epilogue = epilogue.from(m, panel.column),
                               .next = {packed + end,
                                        lesser(panels.size() - end, kChunkDepth * panel.stride)}});
        }
      }
    });
  });
}

void add_dense_weight_gradient(Builder& builder, const op::ConvWeightGradient& op) {
  const Panels panels = builder.panels(op.convolution.weight());
  const Index rows = builder.rows(), size = panels.size(), width = builder.tiling.panel;
  const bool uncached = rows * panels.depth() > builder.fitting(1024);
  const Index height = lesser(panels.depth(), 2 * kTileRows),
              blocks = ceil_div(panels.depth(), height);
  const Index pieces = panels.count() * blocks;
  const Index shards = count_shards(rows, rows, size, pieces);
  // With one shard, each block of the gradient is applied while it is still in the cache.
  const Id partials = shards > 1 ? builder.single(shards * size) : kNone;
  const Index last_stride = panels[panels.count() - 1].stride;
  builder.table_bytes += ceil_div(rows, shards) * sizeof(Index);

  builder.add(
      {.name = shards > 1 ? "dense-weights" : "dense-update",
       .scope = Scope::Batch,
       .reads = {op.x, op.dy},
       .writes = {shards > 1 ? partials : target_of(op.sink)},
       .cycles = builder.product_cycles(1, panels) + builder.pass_cycles(size, shards > 1 ? 0 : 10),
       .scratch = height * width,
       .pieces = shards * pieces},
      [=, inputs = multiples(height, 1),
       samples = multiples(ceil_div(rows, shards), builder.stride(op.x)),
       full_rows = multiples(height, width),
       last_rows = multiples(height, last_stride)]<class T>(const Task<T>& task) {
    const Matrix<T> x = task[op.x], dy = task[op.dy];
    const Range units = task.share.of(shards * pieces);
    for (Index unit = units.begin; unit < units.end; ++unit) {
      const Index shard = unit / pieces;
      const Range batch = Share{shard, shards}.of(rows);
      const Panels::Panel panel = panels[unit % pieces / blocks];
      const Range k = piece_of(panels.depth(), height, unit % blocks);
      const Index offset = panel.row_offset(k.begin), count = k.size() * panel.stride;
      T* const gradient = shards > 1 ? task[partials].data + shard * size + offset : task.scratch;
      if (panel.columns.size() < panel.stride) std::fill_n(gradient, count, T(0));
      // Each tile hides the fetching of a line of the next block's x, or of what the update needs.
      std::array<Upcoming<T>, 2 * kTileRows / kUnitRows> needed{};
      for (Index i = 0; i < 3 && uncached; ++i) {
        const Index later = k.end % panels.depth() + i * Upcoming<T>::kLine;
        needed[i] = {x.row(batch.begin) + later, batch.size() * x.stride, x.stride};
        if (const T* state = task.state(op.sink.weights, offset)[i]) needed[3 + i] = {state, count};
      }
      const Index at_once = uncached ? kUnitRows : height;
      for (Index m = 0; m < k.size(); m += at_once) {
        multiply(task.simd, {.rows = lesser(at_once, k.size() - m),
                             .depth = batch.size(),
                             .columns = panel.columns.size(),
                             .a = x.row(batch.begin) + k.begin + m,
                             .a_rows = inputs.data(),
                             .a_steps = samples.data(),
                             .b = dy.from(batch.begin, panel.column),
                             .c = gradient + m * panel.stride,
                             .c_rows = (panel.stride == width ? full_rows : last_rows).data(),
                             .b_padded = false,
                             .next = needed[m / kUnitRows]});
      }
      if (shards == 1) task.deliver(op.sink, offset, gradient, count);
    }
  });
  if (shards > 1) add_total(builder, partials, shards, size, size, op.sink);
}

}  // namespace fastnn::cpu
