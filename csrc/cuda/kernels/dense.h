// Small dense layers, as links of a chain and as jobs.
#pragma once

#include "cuda/bundles.h"
#include "cuda/frame.h"

namespace fastnn::cuda {

template <class T>
using Four = Packet<T, 4>;

/// A slice of rows times the weight, or times its transpose. The slice lies in shared memory, and
/// each weight is read once, by a lane that uses it for all four rows.
template <class T>
struct Dense {
  static_assert(kSliceRows == 4);

  Matrix<T> x, y;
  const T* weight;  // (outputs, depth), or (depth, outputs) if transposed
  int depth, outputs;
  bool transposed;
  Epilogue<T> finish;

  __device__ void operator()(Team team) const {
    Four<T>* const inputs = shared_memory<Four<T>>();
    for (int k = team.thread; k < depth; k += team.threads) {
      Four<T> column;
      FASTNN_UNROLL
      for (int r = 0; r < 4; ++r) column.at[r] = r < team.rows ? x.row(team.first + r)[k] : 0;
      inputs[k] = column;
    }
    __syncthreads();

    // Eight neighbouring lanes read neighbouring weights: parts of one sum, or eight outputs.
    const int lane = team.thread % kWarp, parts = transposed ? 4 : 8, columns = kWarp / parts;
    const int part = transposed ? lane / 8 : lane % 8, own = transposed ? lane % 8 : lane / 8;
    const int gap = transposed ? 8 : 1, step = transposed ? outputs : 1;
    for (int first = team.thread / kWarp * columns; first < outputs;
         first += team.threads / parts) {
      const int n = first + own, terms = n < outputs ? depth : 0;
      const T* const weights = weight + (transposed ? n : n * depth);
      T sums[4] = {};
      FASTNN_UNROLL_8
      for (int k = part; k < terms; k += parts) {
        const T w = weights[k * step];
        const Four<T> column = inputs[k];
        FASTNN_UNROLL
        for (int r = 0; r < 4; ++r) sums[r] = std::fma(column.at[r], w, sums[r]);
      }
      // Partners swap half of their rows each time, so that part r ends with the sum of row r.
      const auto trade = [&](T even, T odd, int bit) {
        return (part & bit ? odd : even) +
               __shfl_xor_sync(kAllLanes, part & bit ? even : odd, bit * gap);
      };
      const T upper = trade(sums[0], sums[1], 1), lower = trade(sums[2], sums[3], 1);
      T sum = trade(upper, lower, 2);
      if (!transposed) sum += __shfl_xor_sync(kAllLanes, sum, 4);
      const int row = team.first + part;
      if (n < outputs && part < team.rows)
        y.row(row)[n] = finish(sum, n, row * finish.mask.stride + n);
    }
  }
};

/// A block sums a 16 x 16 tile of a weight's gradient over the batch and delivers it. Each thread
/// takes a 4 x 4 part of the tile for every sixteenth row.
template <class T>
struct DenseGradient {
  static constexpr int kSide = 16, kCells = kSide * kSide, kParts = kBlock / (kCells / 16);
  static constexpr size_t kSharedBytes = kParts * kCells * sizeof(T);

  Matrix<T> x, dy;
  int rows, inputs, outputs;
  Destination<T> destination;

  Index blocks() const { return ceil_div(inputs, kSide) * ceil_div(outputs, kSide); }

  /// Four columns of a matrix, as zeros past its last.
  struct Columns {
    const T* data;
    Index stride;
    int count;
    bool in_packets;

    __device__ Columns(Matrix<T> matrix, int first, int size)
        : data(matrix.data + first),
          stride(matrix.stride),
          count(size - first),
          in_packets(count >= 4 && holds_packets(data) && holds_packets(data + stride)) {}

    __device__ Four<T> operator[](int row) const {
      if (in_packets) return Four<T>::from(data + row * stride);
      Four<T> values;
      FASTNN_UNROLL
      for (int i = 0; i < 4; ++i) values.at[i] = i < count ? data[row * stride + i] : 0;
      return values;
    }
  };

  __device__ void operator()(int block) const {
    const int across = (inputs + kSide - 1) / kSide, thread = thread_index();
    const int top = block / across * kSide, side = block % across * kSide;
    const int part = thread / 16, down = thread % 16 / 4 * 4, right = thread % 4 * 4;
    const Columns slopes(dy, top + down, outputs), values(x, side + right, inputs);

    Four<T> sums[4] = {};
    FASTNN_UNROLL_8
    for (int row = part; row < rows; row += kParts) {
      const Four<T> slope = slopes[row], value = values[row];
      FASTNN_UNROLL
      for (int i = 0; i < 16; ++i) {
        sums[i / 4].at[i % 4] = std::fma(slope.at[i / 4], value.at[i % 4], sums[i / 4].at[i % 4]);
      }
    }
    FASTNN_UNROLL
    for (int i = 0; i < 4; ++i) {
      shared_memory<Four<T>>()[(part * kCells + (down + i) * kSide + right) / 4] = sums[i];
    }
    __syncthreads();

    T total = 0;
    for (int i = 0; i < kParts; ++i) total += shared_memory<T>()[i * kCells + thread];
    const int output = top + thread / kSide, input = side + thread % kSide;
    if (output < outputs && input < inputs) destination.deliver(output * inputs + input, total);
  }
};

}  // namespace fastnn::cuda
