#include "core/windows.h"

namespace fastnn {
namespace {

struct Padding {
  Index before, after;
};

/// `excess` is the padding in all that keeps the size, up to the stride.
Padding read_padding(const Node& node, size_t axis, size_t axes, Index span, Index excess,
                     Slide slide) {
  if (!node.is_word("padding")) {
    const Shape cells = node.repeated("padding", 2 * axes, 0);
    return {cells[2 * axis], cells[2 * axis + 1]};
  }
  const std::string& word = node.word("padding");
  if (word == "valid") return {0, 0};
  const Index some = greater(excess, 0);
  if (word == "same") return {some / 2, excess - some / 2};
  require(word == "causal" && axes == 1,
          R"(padding must be "valid", "same", "causal" (1-D only) or integers, got ")", word, '"');
  return slide == Slide::Transposed ? Padding{0, excess} : Padding{span - 1, 0};
}

Axis read_axis(const Node& node, Index size, size_t index, size_t axes, Slide slide) {
  Axis axis;
  axis.kernel = node.repeated("kernel_size", axes, 1)[index];
  axis.stride = node.repeated("stride", axes, 1)[index];
  if (slide != Slide::Pool) axis.dilation = node.repeated("dilation", axes, 1)[index];
  require(axis.span() <= kMaxElements, "the dilated kernel spans more than 2^34 cells");

  if (slide == Slide::Transposed) {
    const Index extra = node.repeated("output_padding", axes, 0)[index];
    require(extra < greater(axis.stride, axis.dilation),
            "output_padding must be below the stride or the dilation, got ", extra);
    const Padding padding =
        read_padding(node, index, axes, axis.span(), axis.span() - axis.stride, slide);
    element_count({size, axis.stride});
    axis.before = padding.before;
    axis.out = size;
    axis.in = axis.reach(size) - padding.before - padding.after + extra;
    require(axis.in > 0, "the padding crops all ", axis.reach(size), " cells of the output");
    return axis;
  }

  const Index excess = axis.reach(ceil_div(size, axis.stride)) - size;
  const Padding padding = read_padding(node, index, axes, axis.span(), excess, slide);
  const Index padded = size + padding.before + padding.after;
  require(padded >= axis.span(), "the kernel spans ", axis.span(),
          " cells, but the input has only ", padded, " with its padding",
          size <= 4 ? " (channels come last)" : "");
  require(slide != Slide::Pool || greater(padding.before, padding.after) < axis.kernel,
          "padding must be below kernel_size, or a window would hold padding alone");
  axis.before = padding.before;
  axis.in = size;
  axis.out = (padded - axis.span()) / axis.stride + 1;
  return axis;
}

}  // namespace

Window read_window(const Node& node, const Shape& input, Slide slide) {
  const size_t axes = node.kind.ends_with("1d") ? 1 : 2;
  require(input.size() == axes + 1, "expected samples of shape ",
          axes == 1 ? "(length, channels)" : "(height, width, channels)");
  Window window;
  window.height = read_axis(node, input[0], 0, axes, slide);
  if (axes == 2) window.width = read_axis(node, input[1], 1, axes, slide);
  element_count({window.height.reach(window.height.out), window.width.reach(window.width.out)});
  return window;
}

Window tiling_window(const Shape& input, const Shape& size) {
  const auto tile = [&](size_t i) {
    return Axis{.in = input[i], .out = input[i] / size[i], .kernel = size[i], .stride = size[i]};
  };
  return {tile(0), size.size() == 2 ? tile(1) : Axis{}};
}

Shape image_shape(const Shape& like, Index height, Index width, Index channels) {
  return like.size() == 2 ? Shape{height, channels} : Shape{height, width, channels};
}

}  // namespace fastnn
