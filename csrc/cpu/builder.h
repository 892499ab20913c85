// Collects the kernels that a program's operations become.
#pragma once

#include <algorithm>

#include "core/schedule.h"
#include "cpu/panels.h"
#include "cpu/task.h"

namespace fastnn::cpu {

/// One of the two is set.
struct Kernel {
  std::function<void(const Task<float>&)> floats;
  std::function<void(const Task<double>&)> doubles;
};

/// The gradient of a max-pool's input, in short: a value and a place for each window and channel.
struct PooledGradient {
  Window window;
  Index channels;
  Id values, winners;
};

struct Builder {
  Builder(Program given, int threads)
      : program(std::move(given)), threads(threads), tiling(Tiling::of(program.dtype)) {}

  /// `body` takes a Task of either element type.
  template <class Body>
  void add(Needs needs, Body body) {
    all_needs.push_back(std::move(needs));
    Kernel& kernel = kernels.emplace_back();
    if (program.dtype == Dtype::Float32) {
      kernel.floats = std::move(body);
    } else {
      kernel.doubles = std::move(body);
    }
  }

  /// Drops the kernels whose results nothing reads: those that a later kernel found a way around.
  void prune() {
    std::vector<bool> read(program.tensors.size());
    const auto unused = [&](Id id) { return program.tensors[id].home <= Home::Kept && !read[id]; };
    for (Index i = std::ssize(kernels) - 1; i >= 0; --i) {
      std::erase(all_needs[i].writes, kNone);
      if (!all_needs[i].writes.empty() && std::ranges::all_of(all_needs[i].writes, unused)) {
        all_needs.erase(all_needs.begin() + i);
        kernels.erase(kernels.begin() + i);
      } else {
        for_each_tensor(all_needs[i], [&](Id id) { read[id] = true; });
      }
    }
  }

  /// The short form of a tensor of pixels with `channels`, if it has one.
  const PooledGradient* pooled_gradient(Id id, Index channels) const {
    const auto found = pooled.find(id);
    return found != pooled.end() && found->second.channels == channels ? &found->second : nullptr;
  }

  Index rows() const { return program.rows; }
  Index size(Id id) const { return program.tensors[id].size; }
  Index stride(Id id) const { return program.tensors[id].stride; }
  Index vector_bytes() const { return tiling.lanes * size_of(program.dtype); }
  /// How many elements fit in `kibibytes`.
  Index fitting(Index kibibytes) const { return kibibytes * 1024 / size_of(program.dtype); }
  /// Whether a tensor with rows is cheaper to compute again than to keep, if that takes one pass.
  bool is_large(Id id) const { return rows() * size(id) > fitting(1024); }
  Panels panels(WeightShape shape) const { return {shape, tiling}; }

  /// Counts a table that a kernel holds towards the size of the plan.
  std::vector<Index> table(std::vector<Index> offsets) {
    table_bytes += offsets.size() * sizeof(Index);
    return offsets;
  }

  /// A model never holds a weight that is not finite, but the caller of an operator may.
  bool finite_weights() const {
    return std::ranges::find(program.tensors, Home::Weights, &Tensor::home) !=
           program.tensors.end();
  }

  Id single(Index size) { return program.add({Home::Single, size}); }
  /// A tensor that a Prepare kernel computes from weights.
  Id derived(Index size) {
    return program.add({program.steady_weights ? Home::Kept : Home::Single, size});
  }

  /// Rough cycles to pass over `elements`, at `cost` for each vector.
  double pass_cycles(Index elements, double cost) const {
    return static_cast<double>(ceil_div(elements, tiling.lanes)) * cost;
  }
  /// The same for all rows of a tensor.
  double row_cycles(Id id, double cost) const {
    return static_cast<double>(rows()) * (pass_cycles(size(id), cost) + 2);
  }
  /// Rough cycles to multiply `pixels` rows for each sample with packed weights.
  double product_cycles(Index pixels, const Panels& weights) const {
    // With few rows, loading the weights takes longer than the arithmetic.
    return std::max(static_cast<double>(rows()) * static_cast<double>(pixels) / 2, 1.5) *
           static_cast<double>((weights.depth() + 4) * weights.vectors());
  }

  Program program;
  int threads;
  Tiling tiling;
  std::vector<Needs> all_needs;
  std::vector<Kernel> kernels;
  std::map<Id, PooledGradient> pooled;  // by the tensor that it stands for
  size_t table_bytes = 0;               // of the offset tables that kernels hold
};

/// The tensor that a sink writes.
inline Id target_of(const Sink& sink) {
  return sink.gradient != kNone ? sink.gradient : sink.weights;
}

}  // namespace fastnn::cpu
