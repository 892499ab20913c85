// Prints what each PTX wrapper and the shuffle give. A GPU and the stand-in must print the same,
// and tests/cuda/test_stand_in.py knows what that is.
#include <cstdio>

#include "cuda/launch.h"

namespace fastnn::cuda {
namespace {

constexpr int kLines = 12;

struct Exercise {
  const float* counts;  // 0, 1, 2, ...
  float* lines;         // (kLines, kWarp)

  __device__ void operator()(int) const {
    const int lane = thread_index(), g = lane / 4, t = lane % 4;
    float* line = lines + lane;
    const auto print = [&](float value) { *line = value, line += kWarp; };

    // Lane i copies from counts[4i] on, and reads the last float of its neighbour's copy.
    float* const shared = shared_memory<float>();
    ptx::copy_async<4>(shared + lane, counts + 4 * lane, lane % 3 != 0);
    ptx::commit_copies();
    ptx::copy_async<8>(shared + 32 + 2 * lane, counts + 4 * lane, lane % 3 != 0);
    ptx::copy_async<16>(shared + 96 + 4 * lane, counts + 4 * lane, lane % 3 != 0);
    ptx::commit_copies();
    ptx::wait_for_copies<1>();
    __syncthreads();
    print(shared[lane ^ 1]);
    ptx::wait_for_copies<0>();
    __syncthreads();
    print(shared[32 + 2 * (lane ^ 1) + 1]);
    print(shared[96 + 4 * (lane ^ 1) + 3]);

    print(static_cast<float>(ptx::to_tf32(1024 + counts[lane] / 4) >> 13));
    print(static_cast<float>(ptx::to_tf32(-1024 - counts[lane] / 4) >> 13));
    print(ptx::from_half(static_cast<std::uint16_t>(lane << 10 | (lane < 31 ? 5 : 0))));
    print(ptx::from_half(static_cast<std::uint16_t>(0x8000 | lane * 991)));
    print(__shfl_xor_sync(0xffu << lane / 8 * 8, counts[lane], 5));

    // A[m][k] = 8m + k, B[k][n] = (k + 1)(n + 2) % 11 and C[m][n] = m - n.
    const auto left = [&](int m, int k) { return ptx::to_tf32(counts[8 * m + k]); };
    const auto right = [&](int k, int n) { return ptx::to_tf32(counts[(k + 1) * (n + 2) % 11]); };
    const std::uint32_t a[] = {left(g, t), left(g + 8, t), left(g, t + 4), left(g + 8, t + 4)};
    const std::uint32_t b[] = {right(t, g), right(t + 4, g)};
    const auto corner = static_cast<float>(g - 2 * t);
    float c[] = {corner, corner - 1, corner + 8, corner + 7};
    ptx::multiply_tf32(c, a, b);
    for (const float sum : c) print(sum);
  }
};

void print_all() {
  Device device({});
  const Device::Call call(device);
  float values[kLines * kWarp];
  for (int i = 0; i < kLines * kWarp; ++i) values[i] = static_cast<float>(i);
  const Buffer counts = device.allocate(sizeof values), lines = device.allocate(sizeof values);
  device.copy(counts.data(), values, sizeof values);
  launch<kWarp>(
      Exercise{reinterpret_cast<float*>(counts.data()), reinterpret_cast<float*>(lines.data())}, 1,
      7 * kWarp * sizeof(float), device.stream());
  device.copy(values, lines.data(), sizeof values);
  device.wait();
  for (int i = 0; i < kLines * kWarp; ++i)
    std::printf(i % kWarp < kWarp - 1 ? "%.9g " : "%.9g\n", values[i]);
}

}  // namespace
}  // namespace fastnn::cuda

int main() { fastnn::cuda::print_all(); }
