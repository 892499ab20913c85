#include <limits>

#include "cuda/tile.h"

namespace fastnn::cuda {
namespace {

constexpr Index kMostPartials = 1 << 25;  // elements
constexpr Index kMostTerms = 4096;        // of one running sum, whose rounding errors add up

struct Rates {
  Index size;
  double peak_share, lone_share;  // of a multiprocessor: when full, and with one block of these
};
constexpr Rates kRates[] = {
    {LargeTile::kSize, 0.8, 1}, {MediumTile::kSize, 0.6, 0.6}, {SmallTile::kSize, 0.4, 0.25}};

/// A rough count of cycles on a GPU of 128 multiprocessors. The count is fixed, and not read from
/// the device, so that all GPUs take their sums in the same order.
double estimate(Extents extents, Cut::Tile tile, Index splits) {
  constexpr Index kProcessors = 128, kLanes = 128, kStartUpDepth = 48;
  constexpr double kLaunchCycles = 3000, kElementsPerCycle = 300;
  const auto [size, peak_share, lone_share] = kRates[static_cast<int>(tile)];
  const Index tiles =
      extents.groups * ceil_div(extents.rows, size) * ceil_div(extents.columns, size);
  const auto turns = static_cast<double>(ceil_div(tiles * splits, kProcessors));
  const Index block = size * size * (ceil_div(extents.depth, splits) + kStartUpDepth) / kLanes;
  const double cycles = std::max(turns, 1 / lone_share) * static_cast<double>(block) / peak_share;
  if (splits == 1) return cycles;
  return cycles + kLaunchCycles +
         static_cast<double>(extents.outputs() * splits) / kElementsPerCycle;
}

/// One thread for each output, for groups so narrow that a tile would be nearly empty.
/// Neighbouring threads take neighbouring groups, which are neighbouring channels.
template <class T>
struct NarrowProduct {
  Product<T> p;
  Divisor rows, columns;

  __device__ void operator()(Team team) const {
    team.each(p.groups * columns.value(), [&](int line, int channel) {
      const auto [split, m] = rows.divide(line);
      const auto [group, n] = columns.divide(channel);
      const Place row = p.a.outer.at(m), column = p.b.outer.at(n);
      const auto element = [&](const Operand<T>& operand, Place outer, Index offset, int k) {
        const Place depth = operand.depth.at(k);
        return operand.holds(outer, depth) ? operand.data[offset + outer.offset + depth.offset] : 0;
      };
      const Index a = group * p.a.group_stride, b = group * p.b.group_stride;
      const int first = split * p.split_depth,
                end = Least{}(first + p.split_depth, p.a.depth.count);
      T sum = 0;
      for (int k = first; k < end; ++k) {
        sum = std::fma(element(p.a, row, a, k), element(p.b, column, b, k), sum);
      }
      p.c.store(split * p.groups + group, m, n, sum);
    });
  }
};

template <class T>
struct Combine {
  Matrix<T> partials;
  Result<T> c;
  Divisor rows;
  int columns, splits;

  __device__ void operator()(Team team) const {
    team.each(columns, [&](int line, int column) {
      double sum = 0;
      FASTNN_UNROLL_8
      for (int i = 0; i < splits; ++i) sum += partials.row(i)[Index{line} * columns + column];
      const auto [group, row] = rows.divide(line);
      c.store(group, row, column, static_cast<T>(sum));
    });
  }
};

template <class T>
void start(const Cut& cut, Product<T> product, cudaStream_t stream) {
  product.split_depth = cut.split_depth;
  const Index rows = product.a.outer.count, columns = product.b.outer.count;
  if (cut.tile == Cut::Tile::None) {
    launch_rows(NarrowProduct<T>{product, rows, columns}, cut.splits * rows,
                narrow(product.groups * columns), stream);
  } else if constexpr (std::is_same_v<T, double>) {
    launch_shape<FusedSums, SmallTile>(cut, product, stream);
  } else {
    (cut.tf32 ? launch_tiles<TensorSums> : launch_tiles<FusedSums>)(cut, product, stream);
  }
}

}  // namespace

Cut::Cut(Extents extents, Dtype dtype, bool tf32) : tf32(tf32) {
  const Index depth = narrow(extents.depth);
  const Index most = within(kMostPartials / extents.outputs(), 1, ceil_div(depth, 2 * kPanelDepth));
  Index best = lesser(ceil_div(depth, kMostTerms), most);
  if (extents.groups > 1 && lesser(extents.rows, extents.columns) <= 2) {
    constexpr Index kWantedThreads = 1 << 17;
    best = within(kWantedThreads / extents.outputs(), best, most);
  } else {
    double least = std::numeric_limits<double>::infinity();
    for (Index count = greater(best, 1); count <= most; count += ceil_div(count, 4)) {
      for (const Tile candidate : {Tile::Large, Tile::Medium, Tile::Small}) {
        const double cycles = estimate(extents, candidate, count);
        if (cycles >= least || (dtype == Dtype::Float64 && candidate != Tile::Small)) continue;
        least = cycles, tile = candidate, best = count;
      }
    }
  }
  split_depth = narrow(round_up(greater(ceil_div(depth, greater(best, 1)), 1), kPanelDepth));
  splits = narrow(greater(ceil_div(depth, split_depth), 1));
}

std::string Cut::describe() const {
  if (tile == Tile::None) return join("(no tiles, ", splits, " splits)");
  return join("(tiles of ", kRates[static_cast<int>(tile)].size, ", ", splits, " splits)");
}

template <class T>
void multiply_in_parts(const Cut& cut, const Operand<T>& a, const Operand<T>& b, int groups,
                       T* partials, cudaStream_t stream) {
  const Walk rows(a.outer.count, b.outer.count);
  start<T>(cut, {a, b, {partials, rows, rows, Index{a.outer.count} * b.outer.count}, groups},
           stream);
}

template <class T>
void multiply(const Cut& cut, const Product<T>& product, T* partials, cudaStream_t stream) {
  if (cut.splits == 1) return start(cut, product, stream);
  multiply_in_parts(cut, product.a, product.b, product.groups, partials, stream);
  const int rows = product.a.outer.count, columns = product.b.outer.count;
  const Index lines = Index{product.groups} * rows;
  launch_rows(Combine<T>{{partials, lines * columns}, product.c, rows, columns, cut.splits}, lines,
              columns, stream);
}

template void multiply_in_parts(const Cut&, const Operand<float>&, const Operand<float>&, int,
                                float*, cudaStream_t);
template void multiply_in_parts(const Cut&, const Operand<double>&, const Operand<double>&, int,
                                double*, cudaStream_t);
template void multiply(const Cut&, const Product<float>&, float*, cudaStream_t);
template void multiply(const Cut&, const Product<double>&, double*, cudaStream_t);

}  // namespace fastnn::cuda
