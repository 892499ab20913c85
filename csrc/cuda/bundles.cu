#include <algorithm>

#include "cuda/kernels/dense.h"
#include "cuda/kernels/gather.h"
#include "cuda/kernels/gradients.h"
#include "cuda/kernels/normalization.h"
#include "cuda/kernels/scores.h"
#include "cuda/launch.h"

namespace fastnn::cuda {
namespace {

/// What passes from link to link lies in global memory, where the jobs need it anyway.
template <class T>
struct Chain {
  Member links[kMostMembers];
  int count, rows;

  __device__ void operator()(int block) const {
    const int first = block * kSliceRows;
    const Team team{first, Least{}(kSliceRows, rows - first), thread_index(), kBlock};
    for (int i = 0; i < count; ++i) {
      Links<T>::call(links[i].position, links[i].kernel, team);
      __syncthreads();
    }
  }

  static void start(std::span<const Member> links, int rows, cudaStream_t stream) {
    Chain chain{{}, narrow(std::ssize(links)), rows};
    std::copy(links.begin(), links.end(), chain.links);
    launch(chain, ceil_div(rows, kSliceRows), kMostChainedWidth * sizeof(Four<T>), stream);
  }
};

template <class T>
struct JobList {
  Member jobs[kMostMembers];

  __device__ void operator()(int block) const {
    int i = 0;
    for (; block >= jobs[i].blocks; ++i) block -= jobs[i].blocks;
    Jobs<T>::call(jobs[i].position, jobs[i].kernel, block);
  }

  static void start(std::span<const Member> jobs, cudaStream_t stream) {
    JobList list;
    std::copy(jobs.begin(), jobs.end(), list.jobs);
    Index blocks = 0;
    for (const Member& job : jobs) blocks += job.blocks;
    launch(list, blocks, DenseGradient<T>::kSharedBytes, stream);
  }
};

}  // namespace

void launch_chain(Dtype dtype, std::span<const Member> links, int rows, cudaStream_t stream) {
  (dtype == Dtype::Float32 ? Chain<float>::start : Chain<double>::start)(links, rows, stream);
}

void launch_jobs(Dtype dtype, std::span<const Member> jobs, cudaStream_t stream) {
  (dtype == Dtype::Float32 ? JobList<float>::start : JobList<double>::start)(jobs, stream);
}

}  // namespace fastnn::cuda
