#include "capi/device.h"

#include "cpu/threads.h"

namespace fastnn::capi {
namespace {

Backend& backend_of(fastnn_device device) {
  require(device != FASTNN_CUDA, "this libfastnn was built without CUDA");
  require(device == FASTNN_CPU, "device must be FASTNN_CPU or FASTNN_CUDA, got ", device);
  return cpu_backend();
}

/// As limit_own_threads takes it: 0 is no limit.
int thread_limit(int threads) {
  if (threads == FASTNN_ALL_THREADS) return 0;
  require(threads >= 0, "threads must be a count or FASTNN_ALL_THREADS, got ", threads);
  return std::max(threads, 1);
}

}  // namespace

OnDevice::OnDevice(const fastnn_options& options)
    : backend(backend_of(options.device)),
      outer_limit_(cpu::limit_own_threads(thread_limit(options.threads))) {}

OnDevice::~OnDevice() { cpu::limit_own_threads(outer_limit_); }

}  // namespace fastnn::capi
