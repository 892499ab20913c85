// One GPU: its memory, and the order of the calls that use it.
#pragma once

#include <cuda_runtime.h>

#include "core/cuda.h"

namespace fastnn::cuda {

/// Throws std::bad_alloc or std::runtime_error.
void check(cudaError_t status);

template <class Handle>
using Owned = std::shared_ptr<std::remove_pointer_t<Handle>>;

Owned<cudaEvent_t> make_event();

class Device {
 public:
  /// Holds the device for one call, whose work follows that of the call before, on any stream.
  class Call {
   public:
    explicit Call(Device& device);
    Call(const Call&) = delete;
    Call& operator=(const Call&) = delete;
    ~Call();

   private:
    Device& device_;
    std::scoped_lock<std::mutex> lock_;
    int callers_device_ = 0;
  };

  explicit Device(const CudaOptions& options);

  bool tf32() const { return options_.tf32; }

  // The rest need a Call.
  cudaStream_t stream() const { return stream_; }
  void wait() const { check(cudaStreamSynchronize(stream_)); }
  /// Between any two memories. A source in pageable memory may be reused as soon as this returns.
  void copy(void* to, const void* from, size_t bytes) const;
  /// Whether a pointer is the GPU's rather than the host's. One into another GPU is refused.
  bool holds(const void* memory) const;

  /// Not zeroed. Its release waits for all finished calls' work.
  Buffer allocate(size_t bytes) const;
  /// Makes `buffer` at least that large, without keeping its contents.
  std::byte* reserve(Buffer& buffer, size_t bytes) const;

  /// What `enqueue` puts on the stream that it is given, as a graph.
  Owned<cudaGraphExec_t> record(const std::function<void(cudaStream_t)>& enqueue) const;

 private:
  CudaOptions options_;
  std::mutex mutex_;
  cudaStream_t stream_ = nullptr;
  Owned<cudaStream_t> recorder_;  // the caller's may be the default stream, which cannot record
  Owned<cudaEvent_t> latest_call_;
};

}  // namespace fastnn::cuda
