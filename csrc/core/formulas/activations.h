// Element-wise activations. V is a backend's vector or scalar, and p the layer's one option.
// Exponentials only ever see arguments <= 0, so nothing overflows. NaN always passes through.
#pragma once

#include "core/base.h"

namespace fastnn::formula {

struct ReLU {
  static constexpr const char *kName = "ReLU", *kOption = nullptr;
  template <class V>
  FASTNN_INLINE static V value(V x, V = 0) {
    return select(x < 0, V(0), x);
  }
  /// Takes the input or the output alike.
  template <class V>
  FASTNN_INLINE static V gradient(V x, V dy, V = 0) {
    return select(x <= 0, V(0), dy);
  }
};

struct LeakyReLU {
  static constexpr const char *kName = "LeakyReLU", *kOption = "negative_slope";
  template <class V>
  FASTNN_INLINE static V value(V x, V p) {
    return select(x > 0, x, x * p);
  }
  template <class V>
  FASTNN_INLINE static V gradient(V x, V dy, V p) {
    return select(x > 0, dy, dy * p);
  }
};

struct Sigmoid {
  static constexpr const char *kName = "Sigmoid", *kOption = nullptr;
  template <class V>
  FASTNN_INLINE static V value(V x, V = 0) {
    const V e = exp(-abs(x));
    return select(x > 0, V(1), e) / (1 + e);
  }
  template <class V>
  FASTNN_INLINE static V gradient(V x, V dy, V = 0) {
    const V e = exp(-abs(x));
    return dy * e / ((1 + e) * (1 + e));
  }
};

struct Tanh {
  static constexpr const char *kName = "Tanh", *kOption = nullptr;
  template <class V>
  FASTNN_INLINE static V value(V x, V) {
    const V e = expm1(-2 * abs(x));
    return select(x < 0, e, 0 - e) / (e + 2);
  }
  template <class V>
  FASTNN_INLINE static V gradient(V x, V dy, V) {
    return Sigmoid::gradient(2 * x, 4 * dy);
  }
};

struct GELU {
  static constexpr const char *kName = "GELU", *kOption = nullptr;
  template <class V>
  FASTNN_INLINE static V normal_cdf(V x) {
    const V tail = 0.5 * erfc(abs(x) * 0.70710678118654752);
    return select(x < 0, tail, 1 - tail);
  }
  template <class V>
  FASTNN_INLINE static V value(V x, V) {
    return x * normal_cdf(x);
  }
  template <class V>
  FASTNN_INLINE static V gradient(V x, V dy, V) {
    return dy * (normal_cdf(x) + x * exp(-0.5 * x * x) * 0.39894228040143268);
  }
};

struct SiLU {
  static constexpr const char *kName = "SiLU", *kOption = nullptr;
  template <class V>
  FASTNN_INLINE static V value(V x, V) {
    return x * Sigmoid::value(x);
  }
  template <class V>
  FASTNN_INLINE static V gradient(V x, V dy, V) {
    const V s = Sigmoid::value(x);
    return dy * s * (1 + x * (1 - s));
  }
};

struct ELU {
  static constexpr const char *kName = "ELU", *kOption = "alpha";
  template <class V>
  FASTNN_INLINE static V value(V x, V p) {
    return select(x > 0, x, p * expm1(-abs(x)));
  }
  template <class V>
  FASTNN_INLINE static V gradient(V x, V dy, V p) {
    return select(x > 0, dy, dy * p * exp(-abs(x)));
  }
};

struct Softplus {
  static constexpr const char *kName = "Softplus", *kOption = "beta";
  static constexpr double kLinearFrom = 20;
  /// log(1 + e^z)
  template <class V>
  FASTNN_INLINE static V soften(V z) {
    return ReLU::value(z) + log1p(exp(-abs(z)));
  }
  template <class V>
  FASTNN_INLINE static V value(V x, V p) {
    return select(x * p > kLinearFrom, x, soften(x * p) / p);
  }
  template <class V>
  FASTNN_INLINE static V gradient(V x, V dy, V p) {
    return select(x * p > kLinearFrom, dy, dy * Sigmoid::value(x * p));
  }
};

/// Formulas chosen at run time by their position in the list.
template <class... Formulas>
struct Choice {
  static constexpr int kCount = sizeof...(Formulas);
  template <class Body>
  FASTNN_INLINE static void visit(int index, const Body& body) {
    ((index-- == 0 ? body(Formulas{}) : void()), ...);
  }
};

using Activations = Choice<ReLU, LeakyReLU, Sigmoid, Tanh, GELU, SiLU, ELU, Softplus>;

}  // namespace fastnn::formula

namespace fastnn {

struct Activation {
  int formula = 0;  // position in formula::Activations
  double option = 0;

  FASTNN_INLINE bool is_relu() const { return formula == 0; }
};

}  // namespace fastnn
