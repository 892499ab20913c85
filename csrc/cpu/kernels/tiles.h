// A convolution's output cut into the tiles of one Winograd form, numbered image by image.
#pragma once

#include <optional>

#include "cpu/kernels/linear.h"

namespace fastnn::cpu {

/// An image, and the first output of a tile in it.
struct Tile {
  Index image, y, x;
};

/// Some channels of the pixels between two addresses, to be fetched over several products.
template <class T>
struct Stretch {
  const T *first = nullptr, *last = nullptr;
  Index pixel_step = 1, channels = 1;

  Upcoming<T> part(Share share) const {
    constexpr Index kLine = Upcoming<T>::kLine;
    // Parts take turns at the lines of each pixel, unless the pixels are needed whole.
    const bool whole = channels == pixel_step;
    const Index lines = whole ? 1 : lesser(ceil_div(channels, kLine), share.count);
    const Index rounds = share.count / lines;
    if (share.index >= rounds * lines) return {};
    const Range pixels = Share{share.index / lines, rounds}.of((last - first) / pixel_step + 1);
    return {first + pixels.begin * pixel_step + share.index % lines * kLine,
            first ? pixels.size() * pixel_step : 0, whole ? kLine : pixel_step};
  }
};

class Tiles {
 public:
  /// The form that takes the fewest cycles, or none if the direct sum does.
  static std::optional<Tiles> cheapest(const Builder& builder, const Convolution& c) {
    const auto [height, width] = c.window;
    if (c.groups > 1 || lesser(c.in_channels, c.out_channels) < 8 ||
        height.stride * width.stride * height.dilation * width.dilation > 1) {
      return {};
    }
    // Each input enters the rounding of its whole tile, so later ones would reach earlier outputs.
    if (is_causal(height)) return {};
    std::optional<Tiles> best;
    double least = 0.9 * builder.product_cycles(c.window.out_pixels(), builder.panels(c.weight()));
    for (int index = 0; index < kWinogradFormCount; ++index) {
      const WinogradForm form = kWinogradForms[index];
      if (form.height.taps != height.kernel || form.width.taps != width.kernel) continue;
      if (const Tiles tiles(c, index); tiles.cycles(builder) < least) {
        least = tiles.cycles(builder);
        best = tiles;
      }
    }
    return best;
  }

  Index points() const { return form_.points(); }
  Index per_image() const { return down_ * across_; }

  double cycles(const Builder& builder) const {
    constexpr double kToTransform = 8;  // for each vector of a point, in multiply-adds' time
    const double products = builder.pass_cycles(c_.out_channels, 0.5) * c_.in_channels;
    const double transforms = builder.pass_cycles(c_.in_channels, kToTransform / 2) +
                              builder.pass_cycles(c_.out_channels, kToTransform / 2);
    const auto count = static_cast<double>(builder.rows() * per_image());
    return static_cast<double>(points()) * (count * (products + transforms) + 4 * products);
  }

  template <class T>
  const WinogradRoutines<T>& routines(const Task<T>& task) const {
    return task.simd.winograd[index_];
  }

  Tile at(Index index) const {
    return {index / per_image(), index % per_image() / across_ * form_.height.outputs,
            index % across_ * form_.width.outputs};
  }

  /// From the first pixel to the last of the patches that patch_of(tile) gives for `tiles`.
  template <class T, class PatchOf>
  Stretch<T> stretch(Range tiles, Index channels, const PatchOf& patch_of) const {
    if (tiles.size() <= 0) return {};
    const auto first = patch_of(at(tiles.begin)), last = patch_of(at(tiles.end - 1));
    return {first.at(first.rows.begin, first.columns.begin),
            last.at(last.rows.end - 1, last.columns.end - 1), first.column_step, channels};
  }

  /// Calls body(i, tile) for each of `tiles`, with i counting from zero.
  template <class Body>
  void each(Range tiles, const Body& body) const {
    Tile tile = at(tiles.begin);
    for (Index i = 0; i < tiles.size(); ++i) {
      body(i, tile);
      if ((tile.x += form_.width.outputs) < c_.window.width.out) continue;
      tile.x = 0;
      if ((tile.y += form_.height.outputs) < c_.window.height.out) continue;
      tile = {tile.image + 1, 0, 0};
    }
  }

  /// The inputs under a tile, in rows of images `x`.
  template <class T>
  Patch<const T> inputs(Matrix<T> x, Tile tile) const {
    const auto [height, width] = c_.window;
    const Index top = height.start(tile.y), left = width.start(tile.x);
    const Index pitch = width.in * c_.in_channels;
    return {x.row(tile.image),
            top * pitch + left * c_.in_channels,
            pitch,
            c_.in_channels,
            {greater(-top, 0), lesser(height.in - top, form_.height.points())},
            {greater(-left, 0), lesser(width.in - left, form_.width.points())}};
  }

  template <class T>
  Patch<T> outputs(Matrix<T> y, Tile tile) const {
    const auto [height, width] = c_.window;
    const Index pitch = width.out * c_.out_channels;
    return {y.row(tile.image),
            tile.y * pitch + tile.x * c_.out_channels,
            pitch,
            c_.out_channels,
            {0, lesser(height.out - tile.y, form_.height.outputs)},
            {0, lesser(width.out - tile.x, form_.width.outputs)}};
  }

  /// The taps of a panel of packed weights, from input channel `first` on.
  template <class T>
  Patch<T> taps(T* packed, const Panels::Panel& panel, Index first) const {
    const Index step = c_.in_channels * panel.stride;
    return {packed, panel.row_offset(first), form_.width.taps * step,
            step,   {0, form_.height.taps},  {0, form_.width.taps}};
  }

 private:
  /// Whether all padding lies on one side, as in a causal convolution and in its mirror image.
  static bool is_causal(const Axis& axis) {
    return axis.in == axis.out && (axis.before == 0 || axis.before == axis.span() - 1);
  }

  Tiles(const Convolution& c, int index)
      : c_(c),
        index_(index),
        form_(kWinogradForms[index]),
        down_(ceil_div(c.window.height.out, form_.height.outputs)),
        across_(ceil_div(c.window.width.out, form_.width.outputs)) {}

  Convolution c_;
  int index_;
  WinogradForm form_;
  Index down_, across_;
};

/// Those of `some` that lie in `others` when moved on by `shift`.
inline Range overlap(Range some, Range others, Index shift) {
  return {greater(some.begin, others.begin - shift), lesser(some.end, others.end - shift)};
}

/// The distance between points that hold `size` elements each. An odd number of cache lines
/// spreads the points of a tile over the cache's sets.
inline Index point_stride(const Builder& builder, Index size) {
  const Index line = 64 / size_of(builder.program.dtype);
  return (ceil_div(size, line) | 1) * line;
}

// winograd.cpp, winograd_weight_gradient.cpp
void add_winograd(Builder& builder, const op::Conv& op, const Tiles& tiles);
void add_winograd(Builder& builder, const op::ConvWeightGradient& op, const Tiles& tiles);

}  // namespace fastnn::cpu
