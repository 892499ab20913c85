#include "cuda/device.h"

namespace fastnn::cuda {
namespace {

constexpr int kOldestGeneration = 8;

struct DeviceFull : std::bad_alloc {
  const char* what() const noexcept override {
    return "the GPU is out of memory; use a smaller batch, or free other arrays on it";
  }
};

/// The number of the GPU that `wanted` names, if it is there and recent enough.
int find_device(int wanted) {
  int count = 0;
  const cudaError_t status = cudaGetDeviceCount(&count);
  if (status == cudaErrorInsufficientDriver || status == cudaErrorStubLibrary) {
    throw std::runtime_error(join("there is no NVIDIA driver for CUDA ", CUDART_VERSION / 1000,
                                  "; install or update it, and check with nvidia-smi"));
  }
  if (status == cudaErrorNoDevice) {
    throw std::runtime_error("no GPU is visible; check nvidia-smi and CUDA_VISIBLE_DEVICES");
  }
  check(status);
  if (wanted < 0) check(cudaGetDevice(&wanted));
  require(wanted < count, "there is no GPU ", wanted, "; the visible ones are 0 to ", count - 1);
  int generation = 0;
  check(cudaDeviceGetAttribute(&generation, cudaDevAttrComputeCapabilityMajor, wanted));
  if (generation < kOldestGeneration) {
    throw std::runtime_error(join("GPU ", wanted, " has compute capability ", generation,
                                  ".x, and fastnn needs 8.0 (Ampere) or later; use the CPU"));
  }
  return wanted;
}

std::shared_ptr<std::byte> allocate_from_runtime(size_t bytes) {
  void* memory = nullptr;
  check(cudaMalloc(&memory, bytes));
  return {static_cast<std::byte*>(memory), cudaFree};
}

}  // namespace

void check(cudaError_t status) {
  if (status == cudaSuccess) return;
  cudaGetLastError();  // or the next caller of the runtime would be blamed
  if (status == cudaErrorMemoryAllocation) throw DeviceFull();
  throw std::runtime_error(join("CUDA failed: ", cudaGetErrorString(status)));
}

Owned<cudaEvent_t> make_event() {
  cudaEvent_t event = nullptr;
  check(cudaEventCreateWithFlags(&event, cudaEventDisableTiming));
  return {event, cudaEventDestroy};
}

Device::Device(const CudaOptions& options) : options_(options) {
  options_.device = find_device(options.device);
  if (!options_.allocate) options_.allocate = allocate_from_runtime;
}

Device::Call::Call(Device& device) : device_(device), lock_(device.mutex_) {
  const CudaOptions& options = device.options_;
  device.stream_ = options.stream ? static_cast<cudaStream_t>(options.stream()) : nullptr;
  check(cudaGetDevice(&callers_device_));
  check(cudaSetDevice(options.device));
  if (!device.latest_call_) {
    cudaStream_t recorder = nullptr;
    check(cudaStreamCreateWithFlags(&recorder, cudaStreamNonBlocking));
    device.recorder_ = {recorder, cudaStreamDestroy};
    device.latest_call_ = make_event();
  }
  check(cudaStreamWaitEvent(device.stream_, device.latest_call_.get(), 0));
}

Device::Call::~Call() {
  cudaEventRecord(device_.latest_call_.get(), device_.stream_);
  if (callers_device_ != device_.options_.device) cudaSetDevice(callers_device_);
}

void Device::copy(void* to, const void* from, size_t bytes) const {
  if (bytes > 0) check(cudaMemcpyAsync(to, from, bytes, cudaMemcpyDefault, stream_));
}

bool Device::holds(const void* memory) const {
  cudaPointerAttributes attributes{};
  check(cudaPointerGetAttributes(&attributes, memory));
  if (attributes.type != cudaMemoryTypeDevice) return attributes.type == cudaMemoryTypeManaged;
  require(attributes.device == options_.device, "an array is on GPU ", attributes.device,
          ", but the work is on GPU ", options_.device, "; move one of them");
  return true;
}

Buffer Device::allocate(size_t bytes) const {
  auto memory = options_.allocate(greater(static_cast<Index>(bytes), 1));
  std::byte* const data = memory.get();
  // A pool may hand the memory out again at once, to a stream that knows nothing of our work.
  auto release = [memory = std::move(memory), work = latest_call_](std::byte*) {
    cudaEventSynchronize(work.get());
  };
  return {{data, std::move(release)}, bytes};
}

std::byte* Device::reserve(Buffer& buffer, size_t bytes) const {
  if (buffer.bytes < bytes) {
    wait();
    buffer = {};
    buffer = allocate(bytes);
  }
  return buffer.data();
}

Owned<cudaGraphExec_t> Device::record(const std::function<void(cudaStream_t)>& enqueue) const {
  cudaGraph_t graph = nullptr;
  check(cudaStreamBeginCapture(recorder_.get(), cudaStreamCaptureModeThreadLocal));
  try {
    enqueue(recorder_.get());
  } catch (...) {
    if (cudaStreamEndCapture(recorder_.get(), &graph) == cudaSuccess) cudaGraphDestroy(graph);
    throw;
  }
  check(cudaStreamEndCapture(recorder_.get(), &graph));
  const Owned<cudaGraph_t> owned(graph, cudaGraphDestroy);
  cudaGraphExec_t executable = nullptr;
  check(cudaGraphInstantiateWithFlags(&executable, graph, 0));
  return {executable, cudaGraphExecDestroy};
}

}  // namespace fastnn::cuda
