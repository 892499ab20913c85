// Convolutions whose output channels would leave most lanes empty. A few neighbouring outputs count
// as one pixel with that many times the channels, under a wider kernel that is partly zeros.
#include <cmath>

#include "cpu/kernels/conv.h"

namespace fastnn::cpu {
namespace {

/// The axis along which outputs lie side by side in memory.
Axis& inner_axis(Convolution& c) {
  const Axis& width = c.window.width;
  return width.in * width.out * width.kernel > 1 ? c.window.width : c.window.height;
}

Convolution widened(Convolution c, Index factor) {
  Axis& axis = inner_axis(c);
  axis.kernel += (factor - 1) * axis.stride;
  axis.stride *= factor;
  axis.out /= factor;
  c.out_channels *= factor;
  return c;
}

/// Where each weight lies in the packed weights of the widened convolution, once for each output.
class Copies {
 public:
  Copies(const Builder& builder, Convolution c, Index factor)
      : channels_(c.out_channels),
        factor_(factor),
        run_(inner_axis(c).kernel * c.in_channels),
        shift_(inner_axis(c).stride * c.in_channels),
        narrow_(builder.panels(c.weight())),
        wide_(builder.panels(widened(c, factor).weight())) {}

  Index narrow_size() const { return narrow_.size(); }
  Index wide_size() const { return wide_.size(); }

  /// Calls body(extent, narrow block, wide block). Each of the weights is a single panel.
  template <class T, class Body>
  void each(T* narrow, T* wide, const Body& body) const {
    for (Index row = 0; row * run_ < narrow_.depth(); ++row) {
      for (Index i = 0; i < factor_; ++i) {
        const Index k = row * (run_ + (factor_ - 1) * shift_) + i * shift_;
        body(Extent{run_, channels_}, narrow_[0].in(narrow, row * run_),
             wide_[0].in(wide, k).from(0, i * channels_));
      }
    }
  }

 private:
  Index channels_, factor_;
  Index run_, shift_;  // rows of the weights: in a row of the kernel, and from output to output
  Panels narrow_, wide_;
};

/// A small tensor whose rows are finite where those of `x` are. Every task that has a share of an
/// image reads all of this, and would take longer over a large image than over its own work.
Id add_digest(Builder& builder, Id x) {
  constexpr Index kPiece = 1 << 14;
  const Index size = builder.size(x), pieces = ceil_div(size, kPiece);
  if (builder.rows() * size <= 4 * kPiece) return x;
  const Id digest = builder.program.add_rows(pieces);
  builder.add({.name = "digest",
               .reads = {x},
               .writes = {digest},
               .cycles = builder.row_cycles(x, 1),
               .pieces = builder.rows() * pieces},
              [=](const auto& task) {
    for_each_row(task, pieces, [&](Index row, Range mine) {
      for (Index i = mine.begin; i < mine.end; ++i) {
        const Range part = piece_of(size, kPiece, i);
        const bool finite = task.simd.all_finite({1, part.size()}, task[x].from(row, part.begin));
        task[digest].row(row)[i] = finite ? 0 : NAN;
      }
    });
  });
  return digest;
}

}  // namespace

Index widening(const Builder& builder, Convolution c) {
  const Axis axis = inner_axis(c);
  // The copies of the weights must be few beside the outputs.
  if (c.groups > 1 || axis.dilation > 1 || builder.rows() * c.window.out_pixels() < 512) return 1;
  const auto cycles = [&](Index factor) {
    const Convolution wide = widened(c, factor);
    return builder.product_cycles(wide.window.out_pixels(), builder.panels(wide.weight()));
  };
  Index best = 1;
  double least = 0.85 * cycles(1);
  for (Index factor = 2; factor * c.out_channels <= builder.tiling.panel; ++factor) {
    if (axis.out % factor != 0 || cycles(factor) >= least) continue;
    best = factor;
    least = cycles(factor);
  }
  return best;
}

void add_widened(Builder& builder, const op::Conv& op, Index factor) {
  const Copies copies(builder, op.convolution, factor);
  const Index channels = op.convolution.out_channels;
  op::Conv wide_op = op;
  wide_op.convolution = widened(op.convolution, factor);
  wide_op.weight = builder.derived(copies.wide_size());
  if (op.finish.bias != kNone) wide_op.finish.bias = builder.derived(factor * channels);
  builder.add({.name = "widen",
               .scope = Scope::Prepare,
               .reads = {op.weight, op.finish.bias},
               .writes = {wide_op.weight, wide_op.finish.bias},
               .cycles = builder.pass_cycles(copies.wide_size(), 2 * static_cast<double>(factor)),
               .pieces = 1},
              [=](const auto& task) {
    if (task.share.index > 0) return;
    task.simd.copy({1, copies.wide_size()}, {}, task[wide_op.weight], {});
    copies.each(task[op.weight].data, task[wide_op.weight].data,
                [&](Extent extent, auto from, auto to) { task.simd.copy(extent, from, to, {}); });
    if (op.finish.bias == kNone) return;
    task.simd.copy({factor, channels}, task[op.finish.bias],
                   {task[wide_op.finish.bias].data, channels}, {});
  });

  const DirectConv narrow(builder, op), wide(builder, wide_op);
  const Id digest = add_digest(builder, op.x);
  Needs needs = wide.needs(builder);
  needs.name = "widened-conv";
  needs.reads.insert(needs.reads.end(), {op.weight, op.finish.bias, digest});
  needs.scratch = greater(needs.scratch, narrow.needs(builder).scratch);
  builder.add(needs, [=, size = builder.size(digest)](const auto& task) {
    // The kernel's zeros would carry a value that is not finite to outputs that must not see it.
    if (task.simd.all_finite({task.rows, size}, task[digest]))
      return wide.run(task, {0, task.rows});
    for (Index row = 0; row < task.rows; ++row) {
      (task.simd.all_finite({1, size}, task[digest].from(row)) ? wide : narrow)
          .run(task, {row, row + 1});
    }
  });
}

void add_widened(Builder& builder, const op::ConvWeightGradient& op, Index factor) {
  const Copies copies(builder, op.convolution, factor);
  const Id wide = builder.single(copies.wide_size());
  add_direct(builder, op::ConvWeightGradient{
                          widened(op.convolution, factor), op.x, op.dy, {.gradient = wide}});
  builder.add(
      {.name = "narrow-update",
       .scope = Scope::Batch,
       .reads = {wide},
       .writes = {target_of(op.sink)},
       .cycles = builder.pass_cycles(copies.narrow_size(), 10 + 4 * static_cast<double>(factor)),
       .scratch = copies.narrow_size(),
       .pieces = 1},
      [=](const auto& task) {
    if (task.share.index > 0) return;
    task.simd.copy({1, copies.narrow_size()}, {}, {task.scratch}, {});
    copies.each(task.scratch, task[wide].data, [&](Extent extent, auto sum, auto copy) {
      task.simd.add(extent, sum, copy, sum, {});
    });
    task.deliver(op.sink, 0, task.scratch, copies.narrow_size());
  });
}

}  // namespace fastnn::cpu
