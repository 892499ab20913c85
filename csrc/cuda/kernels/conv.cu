// Dense layers and the three passes of a convolution, as walks for the one product.
#include <numeric>

#include "cuda/kernels/dense.h"
#include "cuda/kernels/lower.h"
#include "cuda/product.h"

namespace fastnn::cuda {
namespace {

/// Each block of a chain reads the whole weight, which pays only while that is small.
bool is_small_dense(const Builder& builder, const Convolution& c) {
  constexpr Index kMostWeights = 1 << 17, kMostMultiplyAdds = 1 << 26;
  const Index weights = c.weight().size();
  return c.dense() && greater(c.in_channels, c.out_channels) <= kMostChainedWidth &&
         weights <= kMostWeights && weights * builder.rows() <= kMostMultiplyAdds &&
         builder.rows() <= kMostJobRows;
}

Index group_outputs(const Convolution& c) { return c.out_channels / c.groups; }
Index group_depth(const Convolution& c) { return c.window.taps() * c.group_inputs(); }

/// Notes a pass's work, and refuses an image whose positions would not fit a Place.
void admit(Builder& builder, const Convolution& c) {
  for (const Axis& axis : {c.window.height, c.window.width}) {
    narrow(greater(axis.reach(axis.out), axis.in) + std::abs(axis.before));
  }
  builder.multiply_adds += static_cast<double>(builder.rows() * c.window.out_pixels()) *
                           static_cast<double>(c.weight().size());
}

/// The pixels of the output side, in a tensor with that row stride.
Walk output_pixels(const Convolution& c, Index rows, Index stride) {
  const auto [height, width] = c.window;
  return {{rows, stride}, {height.out, width.out * c.out_channels}, {width.out, c.out_channels}};
}

/// The input as a matrix of windows: one line for each output pixel, across taps and channels.
template <class T>
Operand<T> windows_of(const Convolution& c, Index rows, Matrix<T> x) {
  const auto [height, width] = c.window;
  const Index cell = c.in_channels, pitch = width.in * cell;
  const Walk pixels({rows, x.stride}, {height.out, height.stride * pitch, height.stride},
                    {width.out, width.stride * cell, 0, width.stride},
                    {-height.before * pitch - width.before * cell, narrow(-height.before),
                     narrow(-width.before)});
  const Walk taps({height.kernel, height.dilation * pitch, height.dilation},
                  {width.kernel, width.dilation * cell, 0, width.dilation}, {c.group_inputs(), 1});
  return {x.data, pixels, taps, c.group_inputs(), true, narrow(height.in), narrow(width.in)};
}

/// The inputs first, first + stride, ... of an axis. They meet the same taps, so a transposed
/// convolution is one product without wasted terms for each pair of phases.
struct Phase {
  Index first, count;
  Index first_tap = 0, tap_step, taps = 0;
  Index first_output = 0, output_step;  // of the first input, at the first tap and from tap to tap

  Phase(const Axis& axis, Index first)
      : first(first),
        count(ceil_div(axis.in - first, axis.stride)),
        tap_step(axis.stride / std::gcd(axis.stride, axis.dilation)),
        output_step(-axis.dilation / std::gcd(axis.stride, axis.dilation)) {
    for (Index tap = 0; tap < lesser(axis.kernel, tap_step); ++tap) {
      const Index start = first + axis.before - tap * axis.dilation;
      if (start % axis.stride != 0) continue;
      first_tap = tap;
      taps = ceil_div(axis.kernel - tap, tap_step);
      first_output = start / axis.stride;
    }
  }
};

template <class T>
Product<T> transposed_product(const op::ConvTranspose& op, Phase down, Phase across,
                              const Frame<T>& f) {
  const Convolution& c = op.convolution;
  const auto [height, width] = c.window;
  const Index cell = c.out_channels, pitch = width.out * cell;
  const Index inputs = c.group_inputs(), outputs = group_outputs(c);

  const Walk pixels({f.rows, f[op.x].stride}, {down.count, pitch, 1}, {across.count, cell, 0, 1},
                    {down.first_output * pitch + across.first_output * cell,
                     narrow(down.first_output), narrow(across.first_output)});
  const Walk taps({down.taps, down.output_step * pitch, down.output_step},
                  {across.taps, across.output_step * cell, 0, across.output_step}, {outputs, 1});
  const Walk weights({down.taps, down.tap_step * width.kernel * inputs},
                     {across.taps, across.tap_step * inputs}, {outputs, group_depth(c)},
                     {(down.first_tap * width.kernel + across.first_tap) * inputs});
  const auto results = [&](Id id) {
    return Walk({f.rows, f[id].stride}, {down.count, height.stride * width.in * c.in_channels},
                {across.count, width.stride * c.in_channels},
                {(down.first * width.in + across.first) * c.in_channels});
  };
  return {{f[op.x].data, pixels, taps, outputs, true, narrow(height.out), narrow(width.out)},
          {f[op.weight].data, Walk(inputs, 1), weights, outputs * group_depth(c), false},
          {f[op.y].data, results(op.y), results(op.finish.mask), inputs, narrow(inputs),
           f.epilogue(op.finish)},
          narrow(c.groups)};
}

template <class Operation>
std::vector<Id> tensors_of(const Operation& op, Id partials = kNone) {
  return {op.x, op.weight, op.y, op.finish.bias, op.finish.mask, partials};
}

template <class Operation>
void add_dense(Builder& builder, const Operation& op, bool transposed) {
  const int depth = builder.size(op.x), outputs = builder.size(op.y);
  builder.link(transposed ? "dense-transpose" : "dense", tensors_of(op),
               [=]<class T>(const Frame<T>& f) {
    return Dense<T>{f[op.x], f[op.y],    f[op.weight].data,    depth,
                    outputs, transposed, f.epilogue(op.finish)};
  });
}

template <class Operation, class Make>
void add_product(Builder& builder, const char* name, const Operation& op, Extents extents,
                 const Make& make) {
  const Cut cut(extents, builder.program.dtype, builder.device.tf32());
  const Id partials = cut.splits > 1 ? builder.single(cut.splits * extents.outputs()) : kNone;
  builder.add(
      join(name, " ", cut.describe()), tensors_of(op, partials),
      [=]<class T>(const Frame<T>& f) { multiply<T>(cut, make(f), f[partials].data, f.stream); });
}

}  // namespace

void lower(Builder& builder, const op::Conv& op) {
  const Convolution c = op.convolution;
  admit(builder, c);
  if (is_small_dense(builder, c)) return add_dense(builder, op, false);
  const Index outputs = group_outputs(c), depth = group_depth(c);
  add_product(builder, "conv", op,
              {c.groups, builder.rows() * c.window.out_pixels(), outputs, depth},
              [=]<class T>(const Frame<T>& f) {
    const auto results = [&](Id id) { return output_pixels(c, f.rows, f[id].stride); };
    return Product<T>{
        windows_of(c, f.rows, f[op.x]),
        {f[op.weight].data, Walk(outputs, depth), Walk(depth, 1), outputs * depth, true},
        {f[op.y].data, results(op.y), results(op.finish.mask), outputs, narrow(outputs),
         f.epilogue(op.finish)},
        narrow(c.groups)};
  });
}

void lower(Builder& builder, const op::ConvTranspose& op) {
  const Convolution c = op.convolution;
  admit(builder, c);
  if (is_small_dense(builder, c)) return add_dense(builder, op, true);
  const auto [height, width] = c.window;
  for (Index y = 0; y < lesser(height.stride, height.in); ++y) {
    for (Index x = 0; x < lesser(width.stride, width.in); ++x) {
      const Phase down(height, y), across(width, x);
      add_product(builder, "conv-transpose", op,
                  {c.groups, builder.rows() * down.count * across.count, c.group_inputs(),
                   down.taps * across.taps * group_outputs(c)},
                  [=](const auto& f) { return transposed_product(op, down, across, f); });
    }
  }
}

void lower(Builder& builder, const op::ConvWeightGradient& op) {
  const Convolution c = op.convolution;
  admit(builder, c);
  if (is_small_dense(builder, c)) {
    return builder.defer("dense-gradient", {op.x, op.dy, op.sink.gradient},
                         [=]<class T>(const Frame<T>& f) {
      return DenseGradient<T>{f[op.x],
                              f[op.dy],
                              f.rows,
                              narrow(c.in_channels),
                              narrow(c.out_channels),
                              f.destination(op.sink)};
    });
  }
  const Extents extents{c.groups, group_outputs(c), group_depth(c),
                        builder.rows() * c.window.out_pixels()};
  const Cut cut(extents, builder.program.dtype, builder.device.tf32());
  const Id partials = builder.single(cut.splits * extents.outputs());
  builder.add("conv-weight-gradient " + cut.describe(), {op.x, op.dy, partials},
              [=]<class T>(const Frame<T>& f) {
    const Operand<T> slopes{f[op.dy].data, Walk(extents.rows, 1),
                            output_pixels(c, f.rows, f[op.dy].stride), extents.rows, false};
    Operand<T> windows = windows_of(c, f.rows, f[op.x]);
    std::swap(windows.outer, windows.depth);
    windows.deep = false;
    multiply_in_parts(cut, slopes, windows, narrow(c.groups), f[partials].data, f.stream);
  });
  add_total(builder, partials, cut.splits, extents.outputs(), op.sink);
}

}  // namespace fastnn::cuda
