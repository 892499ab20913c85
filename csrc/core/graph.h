// A network's description, validated and with every shape inferred.
#pragma once

#include "core/formulas/activations.h"
#include "core/geometry.h"
#include "core/node.h"

namespace fastnn {

/// x * scale + offset, in float64. Both hold one number or one per channel; empty means identity.
struct Scaling {
  std::vector<double> scale, offset;
  bool operator==(const Scaling&) const = default;
};

/// How far an image moves at random, and whether it may be mirrored.
struct Jitter {
  Index height = 1, width = 1, channels = 1;
  Index max_down = 0, max_right = 0;
  bool flip = false;
};

namespace layer {
// clang-format off
struct Linear { Convolution convolution; bool transposed, bias; };  // dense layers too
struct Activate { Activation activation; };
struct Softmax { bool logarithm; };
struct MaxPool { Window window; };
struct AvgPool { Window window; };
struct Upsample { Window window; };  // of the pooling that it undoes
struct View {};
struct Permute { Shape axes; };
struct Add {};
struct BatchNorm { double eps, momentum; };
struct LayerNorm { double eps; };
struct Dropout { double rate; };
struct Augment { Jitter jitter; };
struct Rescale { Scaling scaling; };
// clang-format on
}  // namespace layer

using LayerKind =
    std::variant<layer::Linear, layer::Activate, layer::Softmax, layer::MaxPool, layer::AvgPool,
                 layer::Upsample, layer::View, layer::Permute, layer::Add, layer::BatchNorm,
                 layer::LayerNorm, layer::Dropout, layer::Augment, layer::Rescale>;

struct Layer {
  LayerKind kind;
  std::vector<int> inputs;      // values
  std::vector<int> parameters;  // weight, bias, running mean, running variance: those it has
};

/// The distribution that a parameter starts from.
struct Start {
  double mean = 0, deviation = 0;
  bool normal = false;  // else uniform
};

struct Parameter {
  std::string name;
  Shape shape;  // in the public layout
  WeightShape matrices;
  Start start;
  int node = 0;
  bool trainable = true;
};

constexpr size_t kMaxNodes = 10'000;

struct Graph {
  Graph(const std::vector<Node>& nodes, const Shape& input_shape, Dtype dtype);

  int output() const { return static_cast<int>(layers.size()); }
  Index size(int value) const { return sizes_[value]; }
  Index channels(int value) const { return shapes[value].back(); }

  Dtype dtype;
  std::vector<Layer> layers;
  std::vector<Shape> shapes;  // of one sample of each value; layer i gives value i + 1
  std::vector<Parameter> parameters;

 private:
  void add_value(const Shape& shape);

  Shape sizes_;
};

/// The layer that a node kind names, among those that keep the shape and have no parameters.
LayerKind read_activation(const Node& node);

}  // namespace fastnn
