#include "capi/layer_spec.h"

#include <algorithm>
#include <cstring>
#include <list>

namespace fastnn::capi {
namespace {

constexpr size_t kCachedOperators = 64;

void set_default(std::span<Index> values, Index fallback) {
  std::ranges::replace(values, 0, fallback);
}

Node::Option numbers(std::span<const Index> values) {
  return std::vector<double>(values.begin(), values.end());
}

/// The graph would refuse these too, but under names that the C structs do not have.
void require_image(const fastnn_window& window) {
  require(window.height > 0 && window.width > 0 && window.channels > 0,
          "the window's height, width and channels must be positive, got ", window.height, ", ",
          window.width, " and ", window.channels);
}

}  // namespace

LayerSpec LayerSpec::dense(Index inputs, Index outputs, bool bias) {
  require(inputs > 0 && outputs > 0, "inputs and outputs must be positive, got ", inputs, " and ",
          outputs);
  LayerSpec spec{"Dense", {}, bias};
  spec.shape.window.channels = inputs;
  spec.shape.out_channels = outputs;
  return spec;
}

LayerSpec LayerSpec::conv(const fastnn_conv_shape* shape, bool bias) {
  LayerSpec spec{"Conv2d", given("shape", shape), bias};
  require_image(shape->window);
  require(shape->out_channels > 0, "out_channels must be positive, got ", shape->out_channels);
  set_default(spec.shape.window.stride, 1);
  set_default(spec.shape.window.dilation, 1);
  set_default({&spec.shape.groups, 1}, 1);
  return spec;
}

LayerSpec LayerSpec::pool(const fastnn_pool_shape* shape) {
  auto [window, kind] = given("shape", shape);
  require_image(window);
  require(kind == FASTNN_MAX_POOL || kind == FASTNN_AVG_POOL,
          "kind must be FASTNN_MAX_POOL or FASTNN_AVG_POOL, got ", kind);
  set_default(window.dilation, 1);
  for (const int axis : {0, 1}) {
    require(window.dilation[axis] == 1, "pooling takes no dilation, got ", window.dilation[axis]);
    set_default({&window.stride[axis], 1}, window.kernel[axis]);
  }
  return {kind == FASTNN_MAX_POOL ? "MaxPool2d" : "AvgPool2d", {window, 0, 0}, false};
}

bool LayerSpec::operator==(const LayerSpec& other) const {
  static_assert(std::has_unique_object_representations_v<fastnn_conv_shape>);
  return std::memcmp(&shape, &other.shape, sizeof shape) == 0 && kind == other.kind &&
         bias == other.bias;
}

/// Each kind ignores the options of the others.
Node LayerSpec::node() const {
  return {std::string(kind),
          "",
          {0},
          {{"units", static_cast<double>(shape.out_channels)},
           {"channels", static_cast<double>(shape.out_channels)},
           {"groups", static_cast<double>(shape.groups)},
           {"kernel_size", numbers(shape.window.kernel)},
           {"stride", numbers(shape.window.stride)},
           {"dilation", numbers(shape.window.dilation)},
           {"padding", numbers(shape.window.padding)},
           {"bias", bias ? 1.0 : 0.0},
           {"init", "zeros"}}};
}

Shape LayerSpec::input_shape() const {
  const fastnn_window& window = shape.window;
  if (kind == "Dense") return {window.channels};
  return {window.height, window.width, window.channels};
}

const Operator& LayerSpec::cached_operator(Dtype dtype, Backend& backend) const {
  using Key = std::tuple<LayerSpec, Dtype, Backend*>;
  thread_local std::list<std::pair<Key, Operator>> cache;  // the most recently used first
  const Key key{*this, dtype, &backend};
  const auto found = std::ranges::find(cache, key, &std::pair<Key, Operator>::first);
  if (found != cache.end()) {
    cache.splice(cache.begin(), cache, found);
  } else {
    cache.emplace_front(key, Operator(node(), input_shape(), dtype, backend));
    if (cache.size() > kCachedOperators) cache.pop_back();
  }
  return cache.front().second;
}

}  // namespace fastnn::capi
