#pragma once

#include <cuda_runtime.h>

#include <string>

namespace stand_in {

/// The shared memory of a block on the smallest GPU that fastnn supports.
constexpr size_t kMostSharedBytes = 99 << 10;

/// Runs all blocks of a kernel. Returns what went wrong, or nothing.
std::string run_grid(const cudaLaunchConfig_t& config, const std::function<void()>& body);

}  // namespace stand_in
