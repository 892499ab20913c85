// Batch and layer normalisation. The mean is always subtracted before anything is squared or
// scaled, so a large offset costs no accuracy.
#pragma once

#include "cuda/kernels/elementwise.h"

namespace fastnn::cuda {

/// Each channel's mean and variance: the batch's, or the running ones.
template <class T>
struct Moments {
  T *mean, *variance;
  T eps;
  T* remainder = nullptr;  // what rounding took from a batch's mean; a narrow spread magnifies it

  __device__ T centered(T value, int channel) const {
    return value - mean[channel] - (remainder ? remainder[channel] : 0);
  }
  __device__ T inverse_deviation(int channel) const {
    return 1 / std::sqrt(variance[channel] + eps);
  }
};

template <class T>
struct Normalize {
  Moments<T> moments;
  const T *weight, *bias;
  Matrix<T> x, y;
  Divisor channels;
  int size;
  bool relu;

  __device__ void operator()(Team team) const {
    team.each(size, [&](int row, int column) {
      const int c = channels.divide(column).remainder;
      const Real<T> value = std::fma(moments.centered(x.row(row)[column], c),
                                     moments.inverse_deviation(c) * weight[c], bias[c]);
      y.row(row)[column] = (relu ? formula::ReLU::value(value) : value).value;
    });
  }
};

/// Moves the running statistics towards the batch's.
template <class T>
struct Track {
  Moments<T> batch, running;
  int channels;
  double momentum, count;
  Guard guard;

  Index blocks() const { return ceil_div(channels, kBlock); }

  __device__ void operator()(int block) const {
    const int c = block * kBlock + thread_index();
    if (c >= channels || !guard.open()) return;
    const auto mean = static_cast<T>((1 - momentum) * running.mean[c] + momentum * batch.mean[c]);
    const auto variance = static_cast<T>((1 - momentum) * running.variance[c] +
                                         momentum * batch.variance[c] * count / (count - 1));
    if (!std::isfinite(mean) || !std::isfinite(variance)) return guard.fail_update();
    running.mean[c] = mean;
    running.variance[c] = variance;
  }
};

template <class T>
class NormalizedVector {
 public:
  __device__ NormalizedVector(Lanes lanes, const T* x, int count, T eps)
      : lanes_(lanes), x_(x), count_(count), origin_(x[0]) {
    // The first element stands in for the mean while the mean itself is found.
    mean_ = mean([&](int i) { return x[i] - origin_; });
    scale = 1 / std::sqrt(mean([&](int i) { return centered(i) * centered(i); }) + eps);
  }

  __device__ T operator[](int i) const { return centered(i) * scale; }
  template <class Term>
  __device__ T mean(const Term& term) const {
    return lanes_.sum(count_, term) / static_cast<T>(count_);
  }

  T scale;

 private:
  __device__ T centered(int i) const { return x_[i] - origin_ - mean_; }

  Lanes lanes_;
  const T* x_;
  int count_;
  T origin_, mean_;
};

template <class T>
struct LayerNorm {
  Vectors vectors;
  T eps;
  const T *weight, *bias;
  Matrix<T> x, y;

  __device__ void operator()(Team team) const {
    vectors.each(team, [&](Lanes lanes, const auto& at) {
      const NormalizedVector<T> normal(lanes, at(x), vectors.channels, eps);
      lanes.each(vectors.channels,
                 [&](int i) { at(y)[i] = std::fma(normal[i], weight[i], bias[i]); });
    });
  }
};

template <class T>
struct LayerNormBackward {
  Vectors vectors;
  T eps;
  const T* weight;
  Matrix<T> x, dy, dx, weighted;

  __device__ void operator()(Team team) const {
    vectors.each(team, [&](Lanes lanes, const auto& at) {
      const NormalizedVector<T> normal(lanes, at(x), vectors.channels, eps);
      const auto slope = [&](int i) { return at(dy)[i] * weight[i]; };
      const T level = normal.mean(slope);
      const T tilt = normal.mean([&](int i) { return slope(i) * normal[i]; });
      lanes.each(vectors.channels, [&](int i) {
        at(dx)[i] = normal.scale * (slope(i) - std::fma(normal[i], tilt, level));
        at(weighted)[i] = at(dy)[i] * normal[i];
      });
    });
  }
};

}  // namespace fastnn::cuda
