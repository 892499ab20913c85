// Direct convolution: each block's patches times the packed weights.
#include "cpu/kernels/blocks.h"

namespace fastnn::cpu {

void add_direct(Builder& builder, const op::Conv& op) {
  const Convolution c = op.convolution;
  const Panels panels = builder.panels(c.weight());
  const Index pixels = c.window.out_pixels(), width = c.window.width.out;
  // Blocks are long enough to pay for reading the weights, yet leave work for every thread.
  const Index per_task =
      builder.rows() * pixels * panels.count() / (builder.threads > 1 ? 4 * builder.threads : 1);
  const Patches patches(builder, c,
                        Patches::cut(builder, c,
                                     within(per_task, 2 * kTileRows,
                                            builder.fitting(128) / lesser(c.out_channels, 64))),
                        op.x);
  const Blocking blocking = patches.blocking;
  const bool heavy = is_heavy(builder, panels.size());

  builder.add({.name = c.depthwise() ? "depthwise" : "conv",
               .reads = {op.x, op.weight, op.finish.bias, op.finish.mask},
               .writes = {op.y},
               .cycles = builder.product_cycles(pixels, panels),
               .scratch = patches.scratch(),
               .least_rows = ceil_div(heavy ? 4 * kTileRows : kTileRows, pixels)},
              [=, outputs = pixel_offsets(blocking.images, builder.stride(op.y), blocking.band_rows,
                                          width * c.out_channels, width,
                                          c.out_channels)]<class T>(const Task<T>& task) {
    const T* const weights = task[op.weight].data;
    const Epilogue<T> epilogue{task[op.finish.bias].data, op.finish.relu};
    const auto convolve = [&](Range blocks, Range mine) {
      for (Index b = blocks.begin; b < blocks.end; ++b) {
        const Block block = blocking.at({0, task.rows}, b);
        const T* const x = patches.stage(task.simd, task[op.x], block, task.scratch);
        const Index first = block.rows.begin * width * c.out_channels;
        const Matrix<T> y = task[op.y].from(block.images.begin, first);
        for (Index i = mine.begin; i < mine.end; ++i) {
          const Panels::Panel panel = panels[i];
          const Index end = panel.row_offset(panels.depth());
          multiply(task.simd, {.rows = patches.pixels(block),
                               .depth = panels.depth(),
                               .columns = panel.columns.size(),
                               .a = x + first_input(c, panel),
                               .a_rows = patches.windows.data(),
                               .a_steps = patches.taps.data(),
                               .b = panel.in(weights),
                               .c = y.data + panel.column,
                               .c_rows = outputs.data(),
                               .lanewise = c.depthwise(),
                               .epilogue = epilogue.from(0, panel.column),
                               .next = {weights + end,
                                        lesser(panels.size() - end, kChunkDepth * panel.stride)}});
          // Only a transposed layer's gradient has a mask. Its rows are not evenly spaced.
          if (op.finish.mask == kNone) continue;
          for (Index image = 0; image < block.images.size(); ++image) {
            const Matrix<T> part{y.row(image) + panel.column, c.out_channels};
            const T* const mask = task[op.finish.mask].row(block.images.begin + image) + first;
            task.simd.copy({block.rows.size() * width, panel.columns.size()}, part, part,
                           {.mask = {mask + panel.column, c.out_channels}});
          }
        }
      }
    };
    // Threads divide whichever is larger: the weights or the images.
    const Index blocks = blocking.count(task.rows);
    if (heavy) {
      for_each_rectangle(panels.count(), blocks, task.share,
                         [&](Range p, Range b) { convolve(b, p); });
    } else {
      for_each_rectangle(blocks, panels.count(), task.share, convolve);
    }
  });
}

}  // namespace fastnn::cpu
