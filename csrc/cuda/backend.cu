#include "cuda/kernels/lower.h"
#include "cuda/matmul.h"
#include "cuda/plan.h"

namespace fastnn::cuda {
namespace {

class CudaBackend final : public Backend {
 public:
  explicit CudaBackend(const CudaOptions& options) : context_(options) {}

  Buffer allocate(size_t bytes) override {
    const Device::Call call(device());
    Buffer buffer = device().allocate(bytes);
    check(cudaMemsetAsync(buffer.data(), 0, bytes, device().stream()));
    return buffer;
  }
  void clear(void* memory, size_t bytes) override {
    const Device::Call call(device());
    if (!device().holds(memory)) return Backend::clear(memory, bytes);
    check(cudaMemsetAsync(memory, 0, bytes, device().stream()));
  }
  int threads() override { return 1; }
  std::unique_ptr<Plan> plan(Program program, int) override {
    return make_plan(std::move(program), context_);
  }

  // The kernels read weights in the public layout.
  Index packed_size(WeightShape shape, Dtype) override { return narrow(shape.size()); }
  void pack(WeightShape shape, Dtype dtype, const void* plain, void* packed) override {
    copy(packed, plain, shape.size() * size_of(dtype));
  }
  void unpack(WeightShape shape, Dtype dtype, const void* packed, void* plain) override {
    copy(plain, packed, shape.size() * size_of(dtype));
  }

  void matmul(const Matmul& product) override {
    if (product.rows * product.columns * element_count(product.leading) == 0) return;
    const Device::Call call(device());
    require_held({product.c, product.bias});
    if (product.depth > 0) require_held({product.a.data, product.b.data});
    cuda::matmul(product, device(), context_.scratch);
  }

  void relu(Dtype dtype, const void* x, const void* dy, void* out, Index size) override {
    if (size == 0) return;
    const Device::Call call(device());
    require_held({x, dy, out});
    launch_relu(dtype, x, dy, out, size, device().stream());
  }

 private:
  Device& device() { return context_.device; }

  void copy(void* to, const void* from, size_t bytes) {
    const Device::Call call(device());
    device().copy(to, from, bytes);
    if (!device().holds(to) || !device().holds(from)) device().wait();
  }

  void require_held(std::initializer_list<const void*> pointers) {
    for (const void* pointer : pointers) {
      require(!pointer || device().holds(pointer),
              "an operand is in host memory, expected all on the GPU; copy it there first");
    }
  }

  Context context_;
};

}  // namespace
}  // namespace fastnn::cuda

fastnn::Backend* fastnn_cuda_make_backend(const fastnn::CudaOptions& options) {
  return new fastnn::cuda::CudaBackend(options);
}
