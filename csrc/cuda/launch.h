// A kernel is a struct of its arguments with a call operator. These are the ways to start one.
#pragma once

#include "cuda/device.h"
#include "cuda/team.h"

namespace fastnn::cuda {

/// Enough for fold_block on two doubles.
constexpr size_t kFoldBytes = kBlock * 2 * sizeof(double);

/// Without the 1, the compiler would spill registers to fit more blocks.
template <class Kernel, int kThreads>
__global__ void __launch_bounds__(kThreads, 1) run(const __grid_constant__ Kernel kernel) {
  kernel(block_index());
}

/// Calls kernel(block) in each thread.
template <int kThreads = kBlock, class Kernel>
void launch(const Kernel& kernel, Index blocks, size_t shared_bytes, cudaStream_t stream) {
  constexpr size_t kMostWithoutAsking = 48 << 10;
  static_assert(sizeof(Kernel) <= 4096);
  if (blocks == 0) return;
  void (*const entry)(Kernel) = run<Kernel, kThreads>;
  if (shared_bytes > kMostWithoutAsking) {
    check(cudaFuncSetAttribute(entry, cudaFuncAttributeMaxDynamicSharedMemorySize,
                               static_cast<int>(shared_bytes)));
  }
  cudaLaunchConfig_t config{};
  config.gridDim = dim3(narrow(blocks));
  config.blockDim = dim3(kThreads);
  config.dynamicSmemBytes = shared_bytes;
  config.stream = stream;
  check(cudaLaunchKernelEx(&config, entry, kernel));
}

template <class Kernel>
struct OverRows {
  Kernel kernel;
  int rows, threads;

  __device__ void operator()(int block) const {
    kernel(Team{0, rows, block * kBlock + thread_index(), threads});
  }
};

/// Calls kernel(team) with the whole grid as the team. A row has work for `row_threads`.
template <class Kernel>
void launch_rows(const Kernel& kernel, Index rows, Index row_threads, cudaStream_t stream) {
  constexpr Index kMostBlocks = 4096;
  const Index blocks = lesser(ceil_div(rows * row_threads, kBlock), kMostBlocks);
  launch(OverRows<Kernel>{kernel, narrow(rows), narrow(blocks * kBlock)}, blocks, 0, stream);
}

}  // namespace fastnn::cuda
