// The one product kernel. A block owns a square tile of C. While it multiplies one panel of A and
// of B in shared memory, the next two are on their way there.
#pragma once

#include "cuda/launch.h"
#include "cuda/product.h"

namespace fastnn::cuda {

constexpr int kPanelDepth = 16, kStages = 3;

/// Each thread holds `Rows` by `Columns` sums.
template <int Size, int Rows, int Columns>
struct TileShape {
  static constexpr int kSize = Size, kRows = Rows, kColumns = Columns;
  static constexpr int kThreads = Size * Size / (Rows * Columns);
  static constexpr int kPitch = Size + 4;  // of the finished tile in shared memory
};
using LargeTile = TileShape<128, 8, 8>;
using MediumTile = TileShape<64, 8, 4>;
using SmallTile = TileShape<32, 4, 4>;

/// An operand's part of one stage. It lies as it does in global memory, along k if `kDeep`, with
/// lines padded so that neither kind of arithmetic meets a bank conflict.
template <class T, class Shape, bool kDeep>
struct Panel {
  static constexpr int kPacket = 16 / sizeof(T);
  static constexpr int kLines = kDeep ? Shape::kSize : kPanelDepth;
  static constexpr int kLength = kDeep ? kPanelDepth : Shape::kSize;
  static constexpr int kPitch = kLength + (kDeep ? kPacket : 8);
  static constexpr int kElements = kLines * kPitch;

  T* data;

  __device__ T& at(int outer, int k) const {
    return data[kDeep ? outer * kPitch + k : k * kPitch + outer];
  }

  /// Starts to copy the panel that begins at depth `first`. `places` are those of the outer index.
  __device__ void fill(const Operand<T>& operand, const T* source, const Place* places,
                       int first) const {
    constexpr int kAcross = kLength / kPacket, kDown = Shape::kThreads / kAcross;
    const auto copy = [&]<int kBytes>(int position) {
      const Place along = kDeep ? operand.depth.at(first + position) : places[position];
      FASTNN_UNROLL
      for (int i = 0; i < kLines / kDown; ++i) {
        const int line = thread_index() / kAcross + i * kDown;
        const Place start = kDeep ? places[line] : operand.depth.at(first + line);
        const bool inside = operand.holds(start, along);
        ptx::copy_async<kBytes>(data + line * kPitch + position,
                                source + (inside ? start.offset + along.offset : 0), inside);
      }
    };
    const int position = thread_index() % kAcross;
    if (operand.in_packets) return copy.template operator()<16>(position * kPacket);
    for (int i = position; i < kLength; i += kAcross) copy.template operator()<sizeof(T)>(i);
  }

  /// Item `i` of a thread's outer indices: neighbouring threads read neighbouring packets.
  template <int kItems>
  __device__ static int outer_of(int thread, int i) {
    constexpr int kThreads = Shape::kSize / kItems;
    return kDeep ? i * kThreads + thread
                 : (i / kPacket * kThreads + thread) * kPacket + i % kPacket;
  }

  /// Reads a thread's outer indices at one packet's worth of depths.
  template <int kItems>
  __device__ void read(T (&values)[kItems][kPacket], int thread, int first) const {
    FASTNN_UNROLL
    for (int i = 0; i < kItems; ++i) {
      const int item = kDeep ? i : i - i % kPacket, k = kDeep ? 0 : i % kPacket;
      const Packet<T> packet = Packet<T>::from(&at(outer_of<kItems>(thread, item), first + k));
      FASTNN_UNROLL
      for (int j = 0; j < kPacket; ++j) (kDeep ? values[i][j] : values[item + j][k]) = packet.at[j];
    }
  }
};

/// Full precision, on the ordinary cores.
template <class T, class Shape, class A, class B>
struct FusedSums {
  static constexpr int kRows = Shape::kRows, kColumns = Shape::kColumns;
  static constexpr int kAcross = Shape::kSize / kColumns;

  const int down = thread_index() / kAcross, across = thread_index() % kAcross;
  T sums[kRows][kColumns] = {};

  __device__ void add(A left, B right) {
    FASTNN_UNROLL
    for (int first = 0; first < kPanelDepth; first += A::kPacket) {
      T a[kRows][A::kPacket], b[kColumns][A::kPacket];
      left.read(a, down, first);
      right.read(b, across, first);
      FASTNN_UNROLL
      for (int k = 0; k < A::kPacket; ++k) {
        FASTNN_UNROLL
        for (int i = 0; i < kRows; ++i) {
          FASTNN_UNROLL
          for (int j = 0; j < kColumns; ++j) sums[i][j] = std::fma(a[i][k], b[j][k], sums[i][j]);
        }
      }
    }
  }

  __device__ void write(T* tile) const {
    FASTNN_UNROLL
    for (int i = 0; i < kRows; ++i) {
      T* const row = tile + A::template outer_of<kRows>(down, i) * Shape::kPitch;
      FASTNN_UNROLL
      for (int j = 0; j < kColumns; ++j)
        row[B::template outer_of<kColumns>(across, j)] = sums[i][j];
    }
  }
};

/// TF32, on the tensor cores. A warp owns half of the tile's rows and 32 of its columns.
template <class T, class Shape, class A, class B>
struct TensorSums {
  static constexpr int kDown = Shape::kSize / 2 / 16, kAcross = 32 / 8;  // in instructions

  const int warp = thread_index() / kWarp, g = thread_index() % kWarp / 4, t = thread_index() % 4;
  const int top = warp % 2 * Shape::kSize / 2, side = warp / 2 * 32;
  float sums[kDown][kAcross][4] = {};

  __device__ void add(A left, B right) {
    FASTNN_UNROLL
    for (int k = 0; k < kPanelDepth; k += 8) {
      std::uint32_t a[4], b[kAcross][2];
      FASTNN_UNROLL
      for (int j = 0; j < kAcross; ++j) {
        b[j][0] = ptx::to_tf32(right.at(side + 8 * j + g, k + t));
        b[j][1] = ptx::to_tf32(right.at(side + 8 * j + g, k + t + 4));
      }
      FASTNN_UNROLL
      for (int i = 0; i < kDown; ++i) {
        FASTNN_UNROLL
        for (int e = 0; e < 4; ++e) {
          a[e] = ptx::to_tf32(left.at(top + 16 * i + g + e % 2 * 8, k + t + e / 2 * 4));
        }
        FASTNN_UNROLL
        for (int j = 0; j < kAcross; ++j) ptx::multiply_tf32(sums[i][j], a, b[j]);
      }
    }
  }

  __device__ void write(float* tile) const {
    FASTNN_UNROLL
    for (int i = 0; i < kDown * kAcross * 4; ++i) {
      const int down = i / 4 / kAcross, across = i / 4 % kAcross, e = i % 4;
      const int row = top + 16 * down + g + e / 2 * 8, column = side + 8 * across + 2 * t + e % 2;
      tile[row * Shape::kPitch + column] = sums[down][across][e];
    }
  }
};

template <class T, template <class...> class Sums, class Shape, bool kDeepA, bool kDeepB>
struct TileProduct {
  using A = Panel<T, Shape, kDeepA>;
  using B = Panel<T, Shape, kDeepB>;
  static constexpr int kSize = Shape::kSize, kStage = A::kElements + B::kElements;
  // Shared memory holds the places of the tile's rows and columns, then the stages or the result.
  static constexpr size_t kSharedBytes =
      2 * kSize * sizeof(Place) + greater(kStages * kStage, kSize* Shape::kPitch) * sizeof(T);

  Product<T> p;
  Divisor across, down, groups;  // tiles

  __device__ void operator()(int block) const {
    const auto [strip, tile_column] = across.divide(block);
    const auto [matrix, tile_row] = down.divide(strip);
    const auto [split, group] = groups.divide(matrix);
    const int top = tile_row * kSize, side = tile_column * kSize;
    Place* const places = shared_memory<Place>();
    T* const stages = reinterpret_cast<T*>(places + 2 * kSize);

    note_places(p.a.outer, top, p.b.outer, side);
    const int first = split * p.split_depth;
    const int depth = Least{}(p.split_depth, p.a.depth.count - first);
    const int panels = (depth + kPanelDepth - 1) / kPanelDepth;
    const T *const a = p.a.data + group * p.a.group_stride, *const b =
                                                                p.b.data + group * p.b.group_stride;

    Sums<T, Shape, A, B> sums;
    for (int next = 0; next < panels + kStages - 1; ++next) {
      const bool primed = next >= kStages - 1;
      if (primed) {
        ptx::wait_for_copies<kStages - 2>();
        __syncthreads();  // this panel has come, and all have left the stage that is filled next
      }
      if (next < panels) {
        T* const stage = stages + next % kStages * kStage;
        A{stage}.fill(p.a, a, places, first + next * kPanelDepth);
        B{stage + A::kElements}.fill(p.b, b, places + kSize, first + next * kPanelDepth);
      }
      ptx::commit_copies();
      T* const stage = stages + (next + 1) % kStages * kStage;
      if (primed) sums.add(A{stage}, B{stage + A::kElements});
    }

    // The result passes through shared memory, so that a warp stores whole lines of it.
    __syncthreads();
    sums.write(stages);
    note_places(p.c.rows, top, p.c.mask_rows, top);
    const int column = thread_index() % kSize, rows = Least{}(kSize, p.a.outer.count - top);
    if (side + column >= p.b.outer.count) return;
    for (int row = thread_index() / kSize; row < rows; row += Shape::kThreads / kSize) {
      p.c.store(matrix, places[row].offset, places[kSize + row].offset, side + column,
                stages[row * Shape::kPitch + column]);
    }
  }

  __device__ static void note_places(const Walk& one, int first, const Walk& other, int second) {
    static_assert(Shape::kThreads == 2 * kSize);
    const int i = thread_index();
    shared_memory<Place>()[i] = i < kSize ? one.at(first + i) : other.at(second + i - kSize);
    __syncthreads();
  }
};

template <class T>
void choose_packets(Operand<T>& operand) {
  constexpr int kPacket = 16 / sizeof(T);
  const auto [along, other] = operand.deep ? std::tie(operand.depth, operand.outer)
                                           : std::tie(operand.outer, operand.depth);
  operand.in_packets = holds_packets(operand.data) && operand.group_stride % kPacket == 0 &&
                       along.runs_in(kPacket) && other.keeps_to(kPacket);
}

template <template <class...> class Sums, class Shape, class T>
void launch_shape(const Cut& cut, Product<T> p, cudaStream_t stream) {
  // The fourth pair of layouts is rare, and not worth its build time.
  if (p.b.deep) p.a.deep = true;
  choose_packets(p.a);
  choose_packets(p.b);
  const Index across = ceil_div(p.b.outer.count, Shape::kSize),
              down = ceil_div(p.a.outer.count, Shape::kSize);
  const auto start = [&]<bool kDeepA, bool kDeepB>() {
    using Kernel = TileProduct<T, Sums, Shape, kDeepA, kDeepB>;
    launch<Shape::kThreads>(Kernel{p, across, down, p.groups},
                            across * down * p.groups * cut.splits, Kernel::kSharedBytes, stream);
  };
  if (p.b.deep) return start.template operator()<true, true>();
  if (p.a.deep) return start.template operator()<true, false>();
  start.template operator()<false, false>();
}

template <template <class...> class Sums>
void launch_tiles(const Cut& cut, const Product<float>& product, cudaStream_t stream) {
  if (cut.tile == Cut::Tile::Large) return launch_shape<Sums, LargeTile>(cut, product, stream);
  if (cut.tile == Cut::Tile::Medium) return launch_shape<Sums, MediumTile>(cut, product, stream);
  launch_shape<Sums, SmallTile>(cut, product, stream);
}

}  // namespace fastnn::cuda
