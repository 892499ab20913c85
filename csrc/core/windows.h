// From a node's options and its input's shape to a Window.
#pragma once

#include "core/geometry.h"
#include "core/node.h"

namespace fastnn {

enum class Slide : std::uint8_t { Pool, Convolution, Transposed };

/// `input` is (*spatial, channels). A transposed window is that of the convolution it undoes, so
/// its `out` is the layer's input and its `in` the layer's output.
Window read_window(const Node& node, const Shape& input, Slide slide);

/// Windows of `size` (one per spatial axis) that tile `input` exactly.
Window tiling_window(const Shape& input, const Shape& size);

/// (*spatial, channels) with the rank of `like`.
Shape image_shape(const Shape& like, Index height, Index width, Index channels);

}  // namespace fastnn
