// Elementary functions on vectors, over just the ranges that the formulas use. All keep NaN.
#pragma once

#include "cpu/simd/vec.h"

namespace fastnn::cpu::FASTNN_ISA {

/// The sum of coefficient(i) * x^i for i below Terms.
template <int Terms, class T, class Coefficient>
FASTNN_INLINE Vec<T> polynomial(Vec<T> x, const Coefficient& coefficient) {
  Vec<T> sum = coefficient(Terms - 1);
  FASTNN_UNROLL
  for (int i = Terms - 2; i >= 0; --i) sum = fma(sum, x, Vec<T>(coefficient(i)));
  return sum;
}

/// e^x = power * (1 + fraction), for x <= 0. The power is zero where e^x would be denormal.
template <class T>
struct Exponential {
  Vec<T> power, fraction;

  FASTNN_INLINE explicit Exponential(Vec<T> x) {
    constexpr int kMantissa = kIsFloat<T> ? 23 : 52, kBias = kIsFloat<T> ? 127 : 1023;
    // ln 2 in two parts, the first so short that its product with n is exact.
    constexpr double kLn2High = 0.693145751953125, kLn2Low = 1.42860682030941723212e-6;
    // Adding this rounds to an integer, and leaves it in the low bits as a biased exponent.
    constexpr double kRounder = 1.5 * static_cast<double>(Index{1} << kMantissa) + kBias;
    constexpr double kLowest = -kBias * (kLn2High + kLn2Low);
    static constexpr double kFactorials[] = {
        1, 2, 6, 24, 120, 720, 5040, 40320, 362880, 3628800, 39916800, 479001600, 6227020800};

    x = select(x < kLowest, Vec<T>(kLowest), x);
    const Vec<T> rounded = fma(x, Vec<T>(1.44269504088896340736), Vec<T>(kRounder));
    const Vec<T> n = rounded - kRounder;
    const Vec<T> r = fma(n, Vec<T>(-kLn2Low), fma(n, Vec<T>(-kLn2High), x));
    power = Vec<T>::from_bits(rounded.bits() << kMantissa);
    fraction = r * polynomial<kIsFloat<T> ? 7 : 13>(
                       r, [](int i) FASTNN_LAMBDA { return 1 / kFactorials[i]; });
  }
};

/// For x <= 0.
template <class T>
FASTNN_INLINE Vec<T> exp(Vec<T> x) {
  const Exponential<T> e(x);
  return fma(e.power, e.fraction, e.power);
}

/// For x <= 0.
template <class T>
FASTNN_INLINE Vec<T> expm1(Vec<T> x) {
  const Exponential<T> e(x);
  return fma(e.power, e.fraction, e.power - 1);
}

/// For x in [0, 1], as the series of 2 atanh(x / (2 + x)).
template <class T>
FASTNN_INLINE Vec<T> log1p(Vec<T> x) {
  const Vec<T> s = x / (2 + x);
  return s * polynomial<kIsFloat<T> ? 7 : 16>(
                 s * s, [](int i) FASTNN_LAMBDA { return 2.0 / (2 * i + 1); });
}

/// For x >= 0, as exp(-x^2) t P(2t - 1) with t = 3 / (3 + x). P is a Chebyshev fit over all of t.
template <class T>
FASTNN_INLINE Vec<T> erfc(Vec<T> x) {
  static constexpr double kFloat[] = {
      0.35800235,    0.294464804,     0.196740396,     0.103489792,     0.0398620355,
      0.00893669325, -0.000460680726, -0.000994821514, -0.000112544195, 7.19478818e-5};
  static constexpr double kDouble[] = {
      0.35800230236277989,     0.29446481772329441,    0.19674278570137048,
      0.1034890873002225,      0.039842587095630933,   0.0089424115401570381,
      -0.00040413887352819843, -0.001011353979653304,  -0.00018276991665351325,
      9.225911748086809e-5,    3.5853931230290154e-5,  -1.0131961854203564e-5,
      -5.8238704368970676e-6,  1.5809024846152638e-6,  9.2259260336472257e-7,
      -3.2899595979407733e-7,  -1.3722452858870136e-7, 7.3214884518292134e-8,
      1.6639550520380792e-8,   -1.3529981324591117e-8, -1.1800589059448242e-9,
      1.410965418710444e-9};
  const Vec<T> t = 3 / (3 + x);
  const auto coefficient = [](int i) FASTNN_LAMBDA { return (kIsFloat<T> ? kFloat : kDouble)[i]; };
  return exp(-x * x) * t * polynomial<kIsFloat<T> ? 10 : 22>(2 * t - 1, coefficient);
}

}  // namespace fastnn::cpu::FASTNN_ISA
