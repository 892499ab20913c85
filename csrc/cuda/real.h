// One thread's number, as the formulas in core/formulas take it. Unlike a bare float, it is not
// widened by the double literals in them.
#pragma once

#include <cuda_runtime.h>

#include <cmath>

namespace fastnn::cuda {

template <class T>
struct Real {
  T value;

  template <class Number>
  __device__ Real(Number number) : value(static_cast<T>(number)) {}

  __device__ friend Real operator-(Real a) { return -a.value; }
  __device__ friend Real operator+(Real a, Real b) { return a.value + b.value; }
  __device__ friend Real operator-(Real a, Real b) { return a.value - b.value; }
  __device__ friend Real operator*(Real a, Real b) { return a.value * b.value; }
  __device__ friend Real operator/(Real a, Real b) { return a.value / b.value; }
  __device__ friend bool operator<(Real a, Real b) { return a.value < b.value; }
  __device__ friend bool operator<=(Real a, Real b) { return a.value <= b.value; }
  __device__ friend bool operator>(Real a, Real b) { return a.value > b.value; }

  __device__ friend Real select(bool condition, Real a, Real b) { return condition ? a : b; }
  __device__ friend Real fma(Real a, Real b, Real c) { return std::fma(a.value, b.value, c.value); }
  __device__ friend Real abs(Real a) { return std::fabs(a.value); }
  __device__ friend Real sqrt(Real a) { return std::sqrt(a.value); }
  __device__ friend Real exp(Real a) { return std::exp(a.value); }
  __device__ friend Real expm1(Real a) { return std::expm1(a.value); }
  __device__ friend Real log1p(Real a) { return std::log1p(a.value); }
  __device__ friend Real erfc(Real a) { return std::erfc(a.value); }
};

}  // namespace fastnn::cuda
