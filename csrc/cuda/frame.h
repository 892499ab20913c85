// Where a batch's tensors lie when its kernels are launched.
#pragma once

#include <cmath>

#include "core/schedule.h"
#include "cuda/real.h"
#include "cuda/step.h"
#include "cuda/team.h"

namespace fastnn::cuda {

/// A Finish, with its tensors.
template <class T>
struct Epilogue {
  const T* bias = nullptr;
  bool relu = false;
  Matrix<T> mask;

  __device__ T operator()(T value, int channel, Index mask_offset) const {
    Real<T> result = bias ? value + bias[channel] : value;
    if (relu) result = formula::ReLU::value(result);
    if (mask.data) result = formula::ReLU::gradient<Real<T>>(mask.data[mask_offset], result);
    return result.value;
  }
};

/// Whether a step may still change the model.
struct Guard {
  const Step* step;
  Totals* totals;

  __device__ bool open() const { return totals->halt > 2 * step->number; }
  __device__ void fail_loss() const { atomicMin(&totals->halt, 2 * step->number); }
  __device__ void fail_update() const { atomicMin(&totals->halt, 2 * step->number + 1); }
};

/// A Sink, with its tensors.
template <class T>
struct Destination {
  T *gradient, *weights, *first, *second;
  bool bias;
  Guard guard;

  __device__ void deliver(int index, T value) const {
    if (!gradient) return update(index, value);
    gradient[index] = value;
  }

  __device__ void update(int index, T slope) const {
    const formula::StepConstants& given = guard.step->constants;
    const formula::StepConstants constants = bias ? given.for_bias() : given;
    const bool open = guard.open();
    formula::WeightState<Real<T>> state{weights[index], first ? first[index] : 0,
                                        second ? second[index] : 0};
    formula::Optimizers::visit(constants.formula, [&]<class Optimizer>(Optimizer) {
      state = formula::update<Optimizer, Real<T>>(state, slope, constants);
    });
    if (!open) return;
    // A first moment that is not finite spoils the weight, but an infinite second one does not.
    if (!std::isfinite(state.weight.value) || !std::isfinite(state.second.value)) {
      return guard.fail_update();
    }
    weights[index] = state.weight.value;
    if (first) first[index] = state.first.value;
    if (second) second[index] = state.second.value;
  }
};

/// The addresses that a batch's kernels are given. A graph is valid while they stay the same.
struct Bindings {
  struct Base {
    std::byte* data = nullptr;
    bool staged = false;  // a copy of host memory, without gaps between its rows
    bool operator==(const Base&) const = default;
  };
  std::array<Base, kHomes> homes{};
  std::array<std::byte*, 2> moments{};
  const Chunk* chunk = nullptr;
  const Step* step = nullptr;
  Totals* totals = nullptr;
  int rows = 0;

  bool operator==(const Bindings&) const = default;
};

struct Batch : Bindings {
  const Program& program;
  const std::vector<Placement>& placements;
  cudaStream_t stream;
};

template <class T>
struct Frame : Batch {
  /// kNone gives a matrix without data.
  Matrix<T> operator[](Id id) const {
    if (id == kNone) return {};
    const Tensor& tensor = program.tensors[id];
    const Base base = homes[static_cast<size_t>(tensor.home)];
    return {reinterpret_cast<T*>(base.data + placements[id].offset),
            base.staged ? lesser(tensor.stride, tensor.size) : tensor.stride};
  }

  /// A tensor that Builder::doubles made.
  double* doubles(Id id) const { return reinterpret_cast<double*>((*this)[id].data); }

  Guard guard() const { return {step, totals}; }

  Epilogue<T> epilogue(const Finish& finish) const {
    return {(*this)[finish.bias].data, finish.relu, (*this)[finish.mask]};
  }

  Destination<T> destination(const Sink& sink) const {
    const auto moment = [&](size_t i) -> T* {
      if (!moments[i] || sink.weights == kNone) return nullptr;
      return reinterpret_cast<T*>(moments[i] + placements[sink.weights].offset);
    };
    return {(*this)[sink.gradient].data,
            (*this)[sink.weights].data,
            moment(0),
            moment(1),
            sink.bias,
            guard()};
  }
};

}  // namespace fastnn::cuda
