// Layers that only move elements: permuting axes, and random flips and shifts.
#include "cuda/kernels/gather.h"
#include "cuda/kernels/lower.h"

namespace fastnn::cuda {
namespace {

template <class T>
struct Permute {
  ArrayView axes;  // of the input in the output's order, with strides in elements
  Matrix<T> x, y;
  int size;

  __device__ void operator()(Team team) const {
    team.each(size, [&](int row, int column) {
      y.row(row)[column] = x.row(row)[offset_in_row(axes, column)];
    });
  }
};

template <class T>
struct Augment {
  op::Augment op;
  Divisor channels, width;
  const Step* step;
  Matrix<T> x, y;
  int size;

  __device__ void operator()(Team team) const {
    const Jitter& image = op.jitter;
    const Key layer = step->key.at(op.layer);
    team.each(size, [&](int row, int column) {
      const Key key = layer.at(row);
      const auto draw = [&](int axis, Index most) {
        return (key.at(axis).below(2 * most + 1) - most) * (op.inverse ? -1 : 1);
      };
      const auto [pixel, channel] = channels.divide(column);
      const auto [down, right] = width.divide(pixel);
      const bool mirrored = image.flip && key.below(2) == 1;
      const Index i = mirrored ? down : down - draw(0, image.max_down);
      const Index j = mirrored ? image.width - 1 - right : right - draw(1, image.max_right);
      const bool inside = i >= 0 && i < image.height && j >= 0 && j < image.width;
      y.row(row)[column] =
          inside ? x.row(row)[(i * image.width + j) * image.channels + channel] : 0;
    });
  }
};

}  // namespace

void lower(Builder& builder, const op::Permute& op) {
  Shape strides(op.shape.size(), 1);
  for (size_t i = strides.size() - 1; i > 0; --i) strides[i - 1] = strides[i] * op.shape[i];
  ArrayView axes;
  for (const Index axis : op.axes) axes.add_axis(op.shape[axis], strides[axis]);
  const int size = builder.size(op.y);
  builder.add_rows("permute", {op.x, op.y}, size, [=]<class T>(const Frame<T>& f) {
    return Permute<T>{axes, f[op.x], f[op.y], size};
  });
}

void lower(Builder& builder, const op::Augment& op) {
  const int size = builder.size(op.y);
  builder.add_rows("augment", {op.x, op.y}, size, [=]<class T>(const Frame<T>& f) {
    return Augment<T>{op, op.jitter.channels, op.jitter.width, f.step, f[op.x], f[op.y], size};
  });
}

}  // namespace fastnn::cuda
