// One optimizer step for one weight. The formulas and their constants are PyTorch's.
#pragma once

#include "core/formulas/activations.h"

namespace fastnn::formula {

struct StepConstants {
  int formula = 0;  // position in Optimizers
  double rate = 0;  // Adam's includes the first moment's bias correction
  double momentum = 0, beta2 = 0, eps = 0;
  double second_correction = 1;  // 1 / sqrt(1 - beta2^t)
  double decay = 0;              // share of the weight that joins the gradient
  double shrink = 1;             // decoupled decay
  bool nesterov = false;
  double bias_decay = 0;  // stands in for `decay` in a bias

  FASTNN_INLINE StepConstants for_bias() const {
    StepConstants c = *this;
    c.decay = bias_decay;
    return c;
  }
};

template <class V>
struct WeightState {
  V weight, first, second;
};

struct Sgd {
  static constexpr int kPosition = 0, kMoments = 0;
  template <class V>
  FASTNN_INLINE static WeightState<V> step(WeightState<V> s, V g, const StepConstants& c) {
    return {fma(g, V(-c.rate), s.weight), s.first, s.second};
  }
};

struct Momentum {
  static constexpr int kPosition = 1, kMoments = 1;
  template <class V>
  FASTNN_INLINE static WeightState<V> step(WeightState<V> s, V g, const StepConstants& c) {
    s.first = fma(s.first, V(c.momentum), g);
    return Sgd::step(s, c.nesterov ? fma(s.first, V(c.momentum), g) : s.first, c);
  }
};

struct Adam {
  static constexpr int kPosition = 2, kMoments = 2;
  template <class V>
  FASTNN_INLINE static WeightState<V> step(WeightState<V> s, V g, const StepConstants& c) {
    s.first = fma(s.first, V(c.momentum), g * (1 - c.momentum));
    s.second = fma(s.second, V(c.beta2), g * (1 - c.beta2) * g);
    return Sgd::step(s, s.first / fma(sqrt(s.second), V(c.second_correction), V(c.eps)), c);
  }
};

using Optimizers = Choice<Sgd, Momentum, Adam>;

/// Weight decay, then the optimizer's own step.
template <class Optimizer, class V>
FASTNN_INLINE WeightState<V> update(WeightState<V> s, V gradient, const StepConstants& c) {
  gradient = fma(s.weight, V(c.decay), gradient);
  s.weight = s.weight * c.shrink;
  return Optimizer::step(s, gradient, c);
}

}  // namespace fastnn::formula
