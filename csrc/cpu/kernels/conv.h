// Direct convolution: each block's patches times the packed weights.
#pragma once

#include "cpu/kernels/blocks.h"

namespace fastnn::cpu {

class DirectConv {
 public:
  DirectConv(Builder& builder, const op::Conv& op)
      : op_(op),
        panels_(builder.panels(op.convolution.weight())),
        heavy_(is_heavy(builder, panels_.size())),
        patches_(builder, op.convolution, cut(builder), op.x),
        outputs_(pixel_offsets(patches_.blocking.images, builder.stride(op.y),
                               patches_.blocking.band_rows, row_size(),
                               op.convolution.window.width.out, op.convolution.out_channels)) {}

  Needs needs(const Builder& builder) const {
    const Index pixels = op_.convolution.window.out_pixels();
    return {.name = op_.convolution.depthwise() ? "depthwise" : "conv",
            .reads = {op_.x, op_.weight, op_.finish.bias, op_.finish.mask},
            .writes = {op_.y},
            .cycles = builder.product_cycles(pixels, panels_),
            .scratch = patches_.scratch(),
            .least_rows = ceil_div(heavy_ ? 4 * kTileRows : kTileRows, pixels)};
  }

  /// Threads divide whichever is larger: the weights or the images.
  template <class T>
  void run(const Task<T>& task, Range samples) const {
    const auto convolve_all = [&](Range blocks, Range panels) {
      for (Index b = blocks.begin; b < blocks.end; ++b)
        convolve(task, patches_.blocking.at(samples, b), panels);
    };
    const Index blocks = patches_.blocking.count(samples.size());
    if (heavy_) {
      for_each_rectangle(panels_.count(), blocks, task.share,
                         [&](Range p, Range b) { convolve_all(b, p); });
    } else {
      for_each_rectangle(blocks, panels_.count(), task.share, convolve_all);
    }
  }

 private:
  Index row_size() const { return op_.convolution.window.width.out * op_.convolution.out_channels; }

  /// Blocks are long enough to pay for reading the weights, yet leave work for every thread.
  Blocking cut(const Builder& builder) const {
    const Convolution& c = op_.convolution;
    const Index tasks = builder.threads > 1 ? 4 * builder.threads : 1;
    const Index per_task = builder.rows() * c.window.out_pixels() * panels_.count() / tasks;
    return Patches::cut(
        builder, c,
        within(per_task, 2 * kTileRows, builder.fitting(128) / lesser(c.out_channels, 64)));
  }

  template <class T>
  void convolve(const Task<T>& task, const Block& block, Range panels) const {
    const Convolution& c = op_.convolution;
    const T* const weights = task[op_.weight].data;
    const T* const x = patches_.stage(task.simd, task[op_.x], block, task.scratch);
    const Epilogue<T> epilogue{task[op_.finish.bias].data, op_.finish.relu};
    for (Index i = panels.begin; i < panels.end; ++i) {
      const Panels::Panel panel = panels_[i];
      const Index end = panel.row_offset(panels_.depth());
      const auto part_of = [&](Id id) {
        return task[id].from(block.images.begin, block.rows.begin * row_size() + panel.column);
      };
      multiply(task.simd,
               {.rows = patches_.pixels(block),
                .depth = panels_.depth(),
                .columns = panel.columns.size(),
                .a = x + first_input(c, panel),
                .a_rows = patches_.windows.data(),
                .a_steps = patches_.taps.data(),
                .b = panel.in(weights),
                .c = part_of(op_.y).data,
                .c_rows = outputs_.data(),
                .lanewise = c.depthwise(),
                .epilogue = epilogue.from(0, panel.column),
                .next = {weights + end, lesser(panels_.size() - end, kChunkDepth * panel.stride)}});
      // Only a transposed layer's gradient has a mask. Its rows are not evenly spaced.
      if (op_.finish.mask == kNone) continue;
      for (Index image = 0; image < block.images.size(); ++image) {
        const Matrix<T> y{part_of(op_.y).row(image), c.out_channels};
        task.simd.copy({block.rows.size() * c.window.width.out, panel.columns.size()}, y, y,
                       {.mask = {part_of(op_.finish.mask).row(image), c.out_channels}});
      }
    }
  }

  op::Conv op_;
  Panels panels_;
  bool heavy_;
  Patches patches_;
  std::vector<Index> outputs_;
};

}  // namespace fastnn::cpu
