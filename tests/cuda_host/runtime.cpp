// The host's side of the stand-in: two GPUs of 4 GiB. Work is put off until something waits for it,
// so a missing wait reads stale memory, as it would on hardware.
#include <cstdio>
#include <deque>
#include <map>
#include <memory>
#include <mutex>
#include <set>
#include <utility>
#include <vector>

#include "fibers.h"
#include "guarded.h"

using Work = std::function<void()>;

struct Queue {
  std::deque<Work> waiting;
  size_t done = 0;

  size_t end() const { return done + waiting.size(); }
  void run_until(size_t position) {
    while (done < position) {
      const Work work = std::move(waiting.front());
      waiting.pop_front();
      ++done;
      work();
    }
  }
};

struct CUgraph_st {
  std::vector<Work> nodes;
};
struct CUgraphExec_st {
  std::shared_ptr<const CUgraph_st> graph;
};
struct CUstream_st {
  std::shared_ptr<Queue> queue = std::make_shared<Queue>();
  std::unique_ptr<CUgraph_st> capture;
};
struct CUevent_st {
  std::shared_ptr<Queue> queue;
  size_t position = 0;

  void operator()() const {
    if (queue) queue->run_until(position);
  }
};

namespace {

constexpr int kDevices = 2, kPinned = -1;
constexpr size_t kDeviceBytes = size_t{4} << 30;

struct Allocation {
  stand_in::Guarded memory;
  int device;

  Allocation(size_t bytes, int device) : memory(bytes), device(device) {}
};

struct Runtime {
  std::recursive_mutex mutex;
  std::map<const std::byte*, std::unique_ptr<Allocation>> allocations;
  size_t used = 0;
  CUstream_st default_stream;
  std::set<CUstream_st*> streams{&default_stream};
  std::map<const void*, size_t> shared_limits;  // by kernel
  std::string fault;                            // of a kernel, until a wait reports it
  long kernels = 0, graphs = 0;
};

Runtime& runtime = *new Runtime;  // never destroyed, since Python frees arrays late
thread_local int current_device = 0;
thread_local std::string message;

[[nodiscard]] auto locked() { return std::scoped_lock(runtime.mutex); }

cudaError_t refuse(std::string why, cudaError_t status = cudaErrorInvalidValue) {
  message = std::move(why);
  return status;
}

CUstream_st& open(cudaStream_t stream) { return stream ? *stream : runtime.default_stream; }

cudaError_t enqueue(cudaStream_t stream, Work work) {
  const auto lock = locked();
  if (open(stream).capture) open(stream).capture->nodes.push_back(std::move(work));
  else open(stream).queue->waiting.push_back(std::move(work));
  return cudaSuccess;
}

cudaError_t report_fault() {
  if (runtime.fault.empty()) return cudaSuccess;
  return refuse(std::exchange(runtime.fault, {}), cudaErrorLaunchFailure);
}

const Allocation* find(const void* pointer) {
  const auto* const address = static_cast<const std::byte*>(pointer);
  const auto after = runtime.allocations.upper_bound(address);
  if (after == runtime.allocations.begin()) return nullptr;
  const auto& [start, allocation] = *std::prev(after);
  return address < start + allocation->memory.bytes() ? allocation.get() : nullptr;
}

bool overruns(const void* pointer, size_t bytes) {
  const Allocation* const own = find(pointer);
  return own && own != find(static_cast<const std::byte*>(pointer) + bytes - 1);
}

cudaError_t allocate(void** pointer, size_t bytes, int device) {
  const auto lock = locked();
  if (bytes > kDeviceBytes - runtime.used)
    return refuse("out of memory", cudaErrorMemoryAllocation);
  auto allocation = std::make_unique<Allocation>(bytes, device);
  *pointer = allocation->memory.data();
  runtime.allocations[allocation->memory.data()] = std::move(allocation);
  runtime.used += bytes;
  return cudaSuccess;
}

}  // namespace

cudaError_t stand_in::allow_shared_memory(const void* entry, size_t bytes) {
  const auto lock = locked();
  if (bytes > kMostSharedBytes) return refuse("no GPU is sure to have that much shared memory");
  runtime.shared_limits[entry] = bytes;
  return cudaSuccess;
}

cudaError_t stand_in::launch(const cudaLaunchConfig_t& config, const void* entry, Work body) {
  const auto lock = locked();
  const unsigned blocks = config.gridDim.x, threads = config.blockDim.x;
  if (blocks == 0 || blocks >= 1u << 31 || threads == 0 || threads > 1024) {
    return refuse("the grid or the block has an invalid size");
  }
  if (config.dynamicSmemBytes > runtime.shared_limits.try_emplace(entry, 48 << 10).first->second) {
    return refuse("the kernel may not use that much shared memory");
  }
  runtime.kernels += !open(config.stream).capture;
  return enqueue(config.stream, [config, body = std::move(body)] {
    if (runtime.fault.empty()) runtime.fault = run_grid(config, body);
  });
}

void stand_in_launches(long* kernels, long* graphs) {
  const auto lock = locked();
  *kernels = runtime.kernels;
  *graphs = runtime.graphs;
}

const char* cudaGetErrorString(cudaError_t) { return message.c_str(); }
cudaError_t cudaGetLastError() { return cudaSuccess; }

cudaError_t cudaGetDeviceCount(int* count) {
  const char* const visible = std::getenv("CUDA_VISIBLE_DEVICES");
  *count = visible && !*visible ? 0 : kDevices;
  return *count > 0 ? cudaSuccess : refuse("no device", cudaErrorNoDevice);
}

cudaError_t cudaGetDevice(int* device) {
  *device = current_device;
  return cudaSuccess;
}

cudaError_t cudaSetDevice(int device) {
  if (device < 0 || device >= kDevices) return refuse("invalid device");
  current_device = device;
  return cudaSuccess;
}

cudaError_t cudaDeviceGetAttribute(int* value, cudaDeviceAttr, int) {
  *value = 8;
  return cudaSuccess;
}

cudaError_t cudaMalloc(void** pointer, size_t bytes) {
  return allocate(pointer, bytes, current_device);
}

cudaError_t cudaHostAlloc(void** pointer, size_t bytes, unsigned) {
  return allocate(pointer, bytes, kPinned);
}

cudaError_t cudaFree(void* pointer) {
  const auto lock = locked();
  for (CUstream_st* stream : runtime.streams) stream->queue->run_until(stream->queue->end());
  const auto node = runtime.allocations.extract(static_cast<std::byte*>(pointer));
  if (node.empty() || !node.mapped()->memory.intact()) {
    // Nobody looks at what cudaFree returns.
    std::fputs("a buffer was freed twice, or written past one of its ends\n", stderr);
    std::abort();
  }
  runtime.used -= node.mapped()->memory.bytes();
  return cudaSuccess;
}

cudaError_t cudaFreeHost(void* pointer) { return cudaFree(pointer); }

cudaError_t cudaMemGetInfo(size_t* free, size_t* total) {
  const auto lock = locked();
  *total = kDeviceBytes;
  *free = kDeviceBytes - runtime.used;
  return cudaSuccess;
}

cudaError_t cudaPointerGetAttributes(cudaPointerAttributes* attributes, const void* pointer) {
  const auto lock = locked();
  const Allocation* const own = find(pointer);
  *attributes = {!own                     ? cudaMemoryTypeUnregistered
                 : own->device == kPinned ? cudaMemoryTypeHost
                                          : cudaMemoryTypeDevice,
                 own ? own->device : -2};
  return cudaSuccess;
}

cudaError_t cudaMemsetAsync(void* to, int value, size_t bytes, cudaStream_t stream) {
  const auto lock = locked();
  if (bytes > 0 && (!find(to) || overruns(to, bytes))) return refuse("memset outside a buffer");
  return enqueue(stream, [=] { std::memset(to, value, bytes); });
}

cudaError_t cudaMemcpyAsync(void* to, const void* from, size_t bytes, cudaMemcpyKind,
                            cudaStream_t stream) {
  const auto lock = locked();
  if (overruns(to, bytes) || overruns(from, bytes)) return refuse("a copy overruns its buffer");
  if (find(to) && find(from)) return enqueue(stream, [=] { std::memcpy(to, from, bytes); });
  // Pageable memory is read or written before the call returns.
  if (open(stream).capture) return refuse("a graph cannot copy pageable memory");
  if (find(to)) {
    const auto* const first = static_cast<const std::byte*>(from);
    return enqueue(stream, [to, staged = std::vector(first, first + bytes)] {
      std::memcpy(to, staged.data(), staged.size());
    });
  }
  enqueue(stream, [=] { std::memcpy(to, from, bytes); });
  return cudaStreamSynchronize(stream);
}

cudaError_t cudaMemcpy2DAsync(void* to, size_t to_pitch, const void* from, size_t from_pitch,
                              size_t width, size_t height, cudaMemcpyKind kind,
                              cudaStream_t stream) {
  if (width > std::min(to_pitch, from_pitch)) return refuse("invalid pitch");
  cudaError_t status = cudaSuccess;
  for (size_t i = 0; i < height && status == cudaSuccess; ++i) {
    status =
        cudaMemcpyAsync(static_cast<std::byte*>(to) + i * to_pitch,
                        static_cast<const std::byte*>(from) + i * from_pitch, width, kind, stream);
  }
  return status;
}

cudaError_t cudaStreamCreateWithFlags(cudaStream_t* stream, unsigned) {
  const auto lock = locked();
  runtime.streams.insert(*stream = new CUstream_st);
  return cudaSuccess;
}

cudaError_t cudaStreamDestroy(cudaStream_t stream) {
  const auto lock = locked();
  const cudaError_t status = cudaStreamSynchronize(stream);
  runtime.streams.erase(stream);
  delete stream;
  return status;
}

cudaError_t cudaStreamSynchronize(cudaStream_t stream) {
  const auto lock = locked();
  if (open(stream).capture) return refuse("a stream cannot be awaited while it is captured");
  open(stream).queue->run_until(open(stream).queue->end());
  return report_fault();
}

cudaError_t cudaStreamWaitEvent(cudaStream_t stream, cudaEvent_t event, unsigned) {
  const auto lock = locked();
  return enqueue(stream, *event);
}

cudaError_t cudaEventCreateWithFlags(cudaEvent_t* event, unsigned) {
  *event = new CUevent_st;
  return cudaSuccess;
}

cudaError_t cudaEventDestroy(cudaEvent_t event) {
  delete event;
  return cudaSuccess;
}

cudaError_t cudaEventRecord(cudaEvent_t event, cudaStream_t stream) {
  const auto lock = locked();
  *event = {open(stream).queue, open(stream).queue->end()};
  return cudaSuccess;
}

/// A kernel's fault waits for a stream's wait, since destructors drop what this one returns.
cudaError_t cudaEventSynchronize(cudaEvent_t event) {
  const auto lock = locked();
  (*event)();
  return cudaSuccess;
}

cudaError_t cudaStreamBeginCapture(cudaStream_t stream, cudaStreamCaptureMode) {
  const auto lock = locked();
  if (!stream || stream->capture) return refuse("this stream cannot be captured");
  stream->capture = std::make_unique<CUgraph_st>();
  return cudaSuccess;
}

cudaError_t cudaStreamEndCapture(cudaStream_t stream, cudaGraph_t* graph) {
  const auto lock = locked();
  *graph = open(stream).capture.release();
  return *graph ? cudaSuccess : refuse("the stream is not being captured");
}

cudaError_t cudaGraphInstantiateWithFlags(cudaGraphExec_t* executable, cudaGraph_t graph,
                                          unsigned long long) {
  *executable = new CUgraphExec_st{std::make_shared<CUgraph_st>(*graph)};
  return cudaSuccess;
}

cudaError_t cudaGraphLaunch(cudaGraphExec_t executable, cudaStream_t stream) {
  const auto lock = locked();
  ++runtime.graphs;
  return enqueue(stream, [graph = executable->graph] {
    for (const Work& node : graph->nodes) node();
  });
}

cudaError_t cudaGraphDestroy(cudaGraph_t graph) {
  delete graph;
  return cudaSuccess;
}

cudaError_t cudaGraphExecDestroy(cudaGraphExec_t executable) {
  delete executable;
  return cudaSuccess;
}
