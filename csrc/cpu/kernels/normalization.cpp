// Batch and layer normalisation. Batch statistics are taken for each sample while it is in the
// cache, and then combined channel by channel.
#include <cmath>

#include "cpu/kernels/lower.h"

namespace fastnn::cpu {
namespace {

/// The tensor op::BatchNorm::statistics, from some channel on.
template <class T>
struct Statistics {
  T *mean, *variance, *inverse_deviation, *scale;

  Statistics(const Task<T>& task, const op::BatchNorm& op, Index first = 0)
      : mean(task[op.statistics].data + first),
        variance(mean + op.norm.channels),
        inverse_deviation(variance + op.norm.channels),
        scale(inverse_deviation + op.norm.channels) {}
};

/// A share of the channels, cut at whole vectors.
template <class T>
Range channels_of(const Task<T>& task, Index channels) {
  const Range vectors = task.share.of(ceil_div(channels, task.simd.lanes));
  return {lesser(channels, vectors.begin * task.simd.lanes),
          lesser(channels, vectors.end * task.simd.lanes)};
}

/// Each column's mean, and its sum of squared deviations from that.
template <class T>
void moments(const Routines<T>& simd, Extent extent, Matrix<T> x, T* mean, T* squares) {
  simd.column_sums(extent, x, 1 / static_cast<double>(extent.rows), mean);
  simd.column_products(extent, x, mean, x, mean, squares);
}

/// Adds a kernel that reduces each sample to two values a channel: body(task, extent, at, first,
/// second).
template <class Body>
Id add_sample_sums(Builder& builder, const op::Norm& norm, std::vector<Id> reads, Body body) {
  const Index channels = norm.channels, pixels = builder.size(norm.x) / channels;
  const Id sums = builder.program.add_rows(2 * channels);
  builder.add({.name = "sample-statistics",
               .reads = std::move(reads),
               .writes = {sums},
               .cycles = builder.row_cycles(norm.x, 4)},
              [=]<class T>(const Task<T>& task) {
    for_each_row(task, 1, [&](Index row, Range) {
      body(task, Extent{pixels, channels}, [&](Id id) {
        return Matrix<T>{task[id].row(row), channels};
      }, task[sums].row(row), task[sums].row(row) + channels);
    });
  });
  return sums;
}

void add_statistics(Builder& builder, const op::BatchNorm& op) {
  const op::Norm norm = op.norm;
  const Index pixels = builder.size(norm.x) / norm.channels;
  Id samples = op.from_batch ? norm.x : kNone;
  if (op.from_batch && pixels > 1) {
    samples = add_sample_sums(
        builder, norm, {norm.x},
        [norm](const auto& task, Extent extent, auto at, auto* mean, auto* squares) {
      moments(task.simd, extent, at(norm.x), mean, squares);
    });
  }
  builder.add(
      {.name = "statistics",
       .scope = op.from_batch ? Scope::Batch : Scope::Prepare,
       .reads = {samples, norm.weight, op.mean, op.variance},
       .writes = {op.statistics},
       .cycles = builder.pass_cycles(
           norm.channels, 100 + (op.from_batch ? 4 * static_cast<double>(builder.rows()) : 0)),
       .scratch = norm.channels},
      [=]<class T>(const Task<T>& task) {
    const Range mine = channels_of(task, norm.channels);
    const Statistics<T> s(task, op, mine.begin);
    if (op.from_batch) {
      // The variance of the samples' means, plus the mean of their variances.
      const Extent extent{task.rows, mine.size()};
      moments(task.simd, extent, task[samples].from(0, mine.begin), s.mean, s.variance);
      const double per_value = 1 / static_cast<double>(task.rows * pixels);
      if (pixels > 1)
        task.simd.column_sums(extent, task[samples].from(0, norm.channels + mine.begin), per_value,
                              task.scratch);
      for (Index c = 0; c < mine.size(); ++c) {
        s.variance[c] =
            s.variance[c] / static_cast<T>(task.rows) + (pixels > 1 ? task.scratch[c] : 0);
      }
    } else {
      std::copy_n(task[op.mean].data + mine.begin, mine.size(), s.mean);
      std::copy_n(task[op.variance].data + mine.begin, mine.size(), s.variance);
    }
    const T* const weight = task[norm.weight].data + mine.begin;
    for (Index c = 0; c < mine.size(); ++c) {
      s.inverse_deviation[c] = 1 / std::sqrt(s.variance[c] + static_cast<T>(norm.eps));
      s.scale[c] = s.inverse_deviation[c] * weight[c];
    }
  });
}

template <class T>
void track(const Task<T>& task, const op::BatchNormBackward& op, Range channels, double count) {
  const Statistics<T> s(task, op.forward);
  T *const mean = task[op.forward.mean].data, *const variance = task[op.forward.variance].data;
  for (Index c = channels.begin; c < channels.end; ++c) {
    const auto new_mean = static_cast<T>((1 - op.momentum) * mean[c] + op.momentum * s.mean[c]);
    const auto new_variance = static_cast<T>((1 - op.momentum) * variance[c] +
                                             op.momentum * s.variance[c] * count / (count - 1));
    if (!std::isfinite(new_mean) || !std::isfinite(new_variance)) {
      task.step.run.diverged = true;
      continue;
    }
    mean[c] = new_mean;
    variance[c] = new_variance;
  }
}

/// Delivers the weight's and the bias's gradient. Returns a tensor with the slope and the level of
/// the part of dy that only moves the statistics.
Id add_parameter_gradients(Builder& builder, const op::BatchNormBackward& op) {
  const op::BatchNorm forward = op.forward;
  const Id x = forward.norm.x;
  const Index channels = forward.norm.channels, pixels = builder.size(x) / channels;
  const auto sum_up = [=]<class T>(const Task<T>& task, Extent extent, auto at, T* sums,
                                   T* products, Index first = 0) {
    task.simd.column_sums(extent, at(op.dy), 1, sums);
    task.simd.column_products(extent, at(op.dy), nullptr, at(x),
                              Statistics<T>(task, forward, first).mean, products);
  };
  const Id samples =
      pixels > 1 ? add_sample_sums(builder, forward.norm, {x, op.dy, forward.statistics}, sum_up)
                 : kNone;
  const Id trend = builder.single(2 * channels);
  const bool tracks = op.momentum > 0;

  builder.add(
      {.name = "statistics-update",
       .scope = Scope::Batch,
       .reads = {forward.statistics, samples, pixels > 1 ? kNone : x, pixels > 1 ? kNone : op.dy},
       .writes = {trend, target_of(op.weight), target_of(op.bias), tracks ? forward.mean : kNone,
                  tracks ? forward.variance : kNone},
       .cycles = builder.pass_cycles(channels, 200 + 4 * static_cast<double>(builder.rows())),
       .scratch = 2 * channels},
      [=]<class T>(const Task<T>& task) {
    const Range mine = channels_of(task, channels);
    const Extent extent{task.rows, mine.size()};
    T *const sums = task.scratch, *const products = task.scratch + channels;
    if (pixels > 1) {
      task.simd.column_sums(extent, task[samples].from(0, mine.begin), 1, sums);
      task.simd.column_sums(extent, task[samples].from(0, channels + mine.begin), 1, products);
    } else {
      sum_up(task, extent, [&](Id id) { return task[id].from(0, mine.begin); }, sums, products,
             mine.begin);
    }
    const Statistics<T> s(task, forward, mine.begin);
    const auto count = static_cast<T>(task.rows * pixels);
    T *const slope = task[trend].data + mine.begin, *const level = slope + channels;
    for (Index c = 0; c < mine.size(); ++c) {
      products[c] *= s.inverse_deviation[c];
      slope[c] = products[c] * s.inverse_deviation[c] / count;
      level[c] = sums[c] / count;
    }
    task.deliver(op.weight, mine.begin, products, mine.size());
    task.deliver(op.bias, mine.begin, sums, mine.size());
    if (tracks) track(task, op, mine, count);
  });
  return trend;
}

}  // namespace

void lower(Builder& builder, const op::BatchNorm& op) {
  add_statistics(builder, op);
  const op::Norm norm = op.norm;
  builder.add({.name = "batch-norm",
               .reads = {norm.x, norm.bias, op.statistics},
               .writes = {op.y},
               .cycles = builder.row_cycles(op.y, 3)},
              [=, pixels = builder.size(op.y) / norm.channels]<class T>(const Task<T>& task) {
    const Statistics<T> s(task, op);
    for_pixels(task, pixels, norm.channels, [&](Extent extent, auto at) {
      task.simd.affine(extent, at(norm.x), {s.mean, s.scale, task[norm.bias].data}, at(op.y),
                       {.relu = op.finish.relu});
    });
  });
}

void lower(Builder& builder, const op::BatchNormBackward& op) {
  const Id trend = target_of(op.weight) != kNone ? add_parameter_gradients(builder, op) : kNone;
  if (op.dx == kNone) return;
  const op::Norm norm = op.forward.norm;
  builder.add({.name = "batch-norm-backward",
               .reads = {norm.x, op.dy, op.forward.statistics, trend},
               .writes = {op.dx},
               .cycles = builder.row_cycles(op.dx, 4)},
              [=, pixels = builder.size(op.dx) / norm.channels]<class T>(const Task<T>& task) {
    const Statistics<T> s(task, op.forward);
    const T* const slope = task[trend].data;
    for_pixels(task, pixels, norm.channels, [&](Extent extent, auto at) {
      if (op.forward.from_batch) {
        task.simd.detrend(extent, at(op.dy), at(norm.x), {s.mean, slope, slope + norm.channels},
                          s.scale, at(op.dx));
      } else {
        task.simd.affine(extent, at(op.dy), {nullptr, s.scale, nullptr}, at(op.dx), {});
      }
    });
  });
}

void lower(Builder& builder, const op::LayerNorm& op) {
  const op::Norm norm = op.norm;
  builder.add({.name = "layer-norm",
               .reads = {norm.x, norm.weight, norm.bias},
               .writes = {op.y},
               .cycles = builder.row_cycles(op.y, 10)},
              [=, pixels = builder.size(op.y) / norm.channels](const auto& task) {
    for_pixels(task, pixels, norm.channels, [&](Extent extent, auto at) {
      task.simd.layer_norm(extent, norm.eps, at(norm.x), task[norm.weight].data,
                           task[norm.bias].data, at(op.y));
    });
  });
}

void lower(Builder& builder, const op::LayerNormBackward& op) {
  const op::Norm norm = op.norm;
  builder.add({.name = "layer-norm-backward",
               .reads = {norm.x, norm.weight, op.dy},
               .writes = {op.dx, op.weighted},
               .cycles = builder.row_cycles(op.dx, 20)},
              [=, pixels = builder.size(op.dx) / norm.channels](const auto& task) {
    for_pixels(task, pixels, norm.channels, [&](Extent extent, auto at) {
      task.simd.layer_norm_backward(extent, norm.eps, at(norm.x), task[norm.weight].data, at(op.dy),
                                    at(op.dx), at(op.weighted));
    });
  });
}

}  // namespace fastnn::cpu
