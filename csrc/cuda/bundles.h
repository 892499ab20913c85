// Two kernels run lists of others, since a launch costs more than a small layer does.
//
// In a chain each block takes a slice of the batch through all links, one after the other. Jobs
// depend on nothing but earlier launches, and each has blocks of its own. A small dense network's
// step is one chain (gather, forward, loss, input gradients) and one list of jobs (weight gradients
// with their updates).
#pragma once

#include <cstring>
#include <span>

#include "core/formulas/activations.h"
#include "cuda/team.h"

namespace fastnn::cuda {

constexpr int kSliceRows = 4;
constexpr Index kMostChainedWidth = 512;  // of a row

// clang-format off
template <class T> struct Gather;
template <class T> struct Rescale;
template <class T> struct Check;
template <class T> struct Dense;
template <class T> struct Activate;
template <class T> struct Add;
template <class T> struct Dropout;
template <class T> struct Softmax;
template <class T> struct SoftmaxBackward;
template <class T> struct Normalize;
template <class T> struct LayerNorm;
template <class T> struct LayerNormBackward;
template <class T> struct Loss;
template <class T> struct Accuracy;

template <class T> struct DenseGradient;
template <class T> struct Total;
template <class T> struct Tally;
template <class T> struct Track;
template <class T> struct Squares;
template <class T> struct Clip;
// clang-format on

template <class... Kernels>
struct Kinds {
  /// The position of a kernel in the list, or -1.
  template <class Kernel>
  static constexpr int kPositionOf = [] {
    int position = 0;
    return ((std::is_same_v<Kernel, Kernels> || (++position, false)) || ...) ? position : -1;
  }();

  template <class Argument>
  __device__ static void call(int position, const void* kernel, const Argument& argument) {
    ((position-- == 0 ? (*static_cast<const Kernels*>(kernel))(argument) : void()), ...);
  }
};

template <class T>
using Links = Kinds<Gather<T>, Rescale<T>, Check<T>, Dense<T>, Activate<T>, Add<T>, Dropout<T>,
                    Softmax<T>, SoftmaxBackward<T>, Normalize<T>, LayerNorm<T>,
                    LayerNormBackward<T>, Loss<T>, Accuracy<T>>;
template <class T>
using Jobs = Kinds<DenseGradient<T>, Total<T>, Tally<T>, Track<T>, Squares<T>, Clip<T>>;

/// One kernel of a list, with its type forgotten.
struct Member {
  int position = 0, blocks = 0;
  alignas(8) std::byte kernel[160] = {};

  template <class List, class Kernel>
  static Member of(const Kernel& kernel, Index blocks = 0) {
    static_assert(List::template kPositionOf<Kernel> >= 0 &&
                  sizeof(Kernel) <= sizeof Member::kernel);
    Member member{List::template kPositionOf<Kernel>, narrow(blocks)};
    std::memcpy(member.kernel, &kernel, sizeof(Kernel));
    return member;
  }
};

/// As many as fit in the 4 KiB of a kernel's arguments.
constexpr size_t kMostMembers = 24;

void launch_chain(Dtype dtype, std::span<const Member> links, int rows, cudaStream_t stream);
void launch_jobs(Dtype dtype, std::span<const Member> jobs, cudaStream_t stream);

}  // namespace fastnn::cuda
