// The product of two matrices with any strides. Threads take blocks of C, and pack what they need.
#include "cpu/matmul.h"

#include <algorithm>
#include <numeric>

#include "cpu/dispatch.h"
#include "cpu/memory.h"
#include "cpu/multiply.h"
#include "cpu/threads.h"

namespace fastnn::cpu {
namespace {

constexpr Index kBlockRows = 480;  // of A, kept in the second-level cache while B's panels pass
constexpr double kCyclesPerThread = 4'000;

template <class T>
struct Strided {
  const T* data;
  Index row_stride, column_stride;

  Strided from(Index row, Index column) const {
    return {data + row * row_stride + column * column_stride, row_stride, column_stride};
  }
  Strided transposed() const { return {data, column_stride, row_stride}; }
};

template <class T>
struct Problem {
  Index rows, depth, columns;
  Strided<T> a, b;
  const T* bias;
  Matrix<T> c;

  Problem block(Range m, Range n) const {
    return {m.size(),
            depth,
            n.size(),
            a.from(m.begin, 0),
            b.from(0, n.begin),
            bias ? bias + n.begin : nullptr,
            c.from(m.begin, n.begin)};
  }
};

template <class T>
struct Workspace {
  static constexpr Index kPitch = kChunkDepth + 16;
  alignas(64) T a[kBlockRows * kPitch];
  alignas(64) T b[kChunkDepth * 64];
  Index a_rows[kBlockRows], a_steps[kChunkDepth], c_rows[kBlockRows];
};

void fill_multiples(Index* offsets, Index count, Index stride) {
  for (Index i = 0; i < count; ++i) offsets[i] = i * stride;
}

template <class T>
void pack(const Routines<T>& simd, Extent extent, Strided<T> from, Matrix<T> to) {
  if (from.column_stride == 1) return simd.copy(extent, {from.data, from.row_stride}, to, {});
  if (from.row_stride == 1) {
    return simd.transpose({extent.columns, extent.rows}, {from.data, from.column_stride}, to,
                          false);
  }
  for (Index m = 0; m < extent.rows; ++m) {
    for (Index n = 0; n < extent.columns; ++n) to.row(m)[n] = *from.from(m, n).data;
  }
}

template <class T>
constexpr Index kCached = (32 << 10) / sizeof(T);

/// At most kBlockRows rows, on the register tile.
template <class T>
void multiply_tiles(const Routines<T>& simd, const Problem<T>& p, Workspace<T>& space) {
  const bool packs_b = (p.b.column_stride != 1 && p.columns > 1) ||
                       (p.rows > kTileRows && p.depth * std::abs(p.b.row_stride) > kCached<T>);
  const bool packs_a = p.columns > 4 * simd.panel && p.rows * p.depth > kCached<T>;
  const Index chunk = even_piece(p.depth, kChunkDepth);
  // Many rows go in parts, each of which fetches one line of every row of B's next panel.
  const Index lines = simd.panel / Upcoming<T>::kLine;
  const bool fetches =
      packs_b && p.b.column_stride == 1 && lines > 0 && p.rows >= lines * kTileRows;
  const Index part = fetches ? round_up(ceil_div(p.rows, lines), 6) : p.rows;
  fill_multiples(space.a_rows, p.rows, packs_a ? space.kPitch : p.a.row_stride);
  fill_multiples(space.a_steps, chunk, packs_a ? 1 : p.a.column_stride);
  fill_multiples(space.c_rows, p.rows, p.c.stride);

  for (Index k = 0; k < p.depth; k += chunk) {
    const Index depth = lesser(chunk, p.depth - k);
    if (packs_a) pack(simd, {p.rows, depth}, p.a.from(0, k), {space.a, space.kPitch});
    for (Index n = 0; n < p.columns; n += simd.panel) {
      const Index columns = lesser(simd.panel, p.columns - n);
      const Matrix<T> panel{space.b, round_up(columns, simd.lanes)};
      if (packs_b) pack(simd, {depth, columns}, p.b.from(k, n), panel);
      const T* next =
          (n + columns < p.columns ? p.b.from(k, n + columns) : p.b.from(k + depth, 0)).data;
      for (Index m = 0; m < p.rows; m += part, next += Upcoming<T>::kLine) {
        simd.product({.rows = lesser(part, p.rows - m),
                      .depth = depth,
                      .columns = columns,
                      .a = packs_a ? space.a : p.a.from(0, k).data,
                      .a_rows = space.a_rows + m,
                      .a_steps = space.a_steps,
                      .b = packs_b ? panel : Matrix<const T>{p.b.from(k, n).data, p.b.row_stride},
                      .c = p.c.data + n,
                      .c_rows = space.c_rows + m,
                      .b_padded = packs_b,
                      .accumulate = k > 0,
                      .epilogue = {p.bias && k + depth == p.depth ? p.bias + n : nullptr},
                      .next = {next, fetches ? depth * p.b.row_stride : 0, p.b.row_stride}});
      }
    }
  }
}

/// One row times a B that is too large to walk down panel by panel, so it is read along its rows.
template <class T>
void multiply_row(const Routines<T>& simd, const Problem<T>& p, Workspace<T>& space) {
  constexpr Index kWidth = kCached<T> / 4;
  for (Index n = 0; n < p.columns; n += kWidth) {
    const Extent extent{1, lesser(kWidth, p.columns - n)};
    const Matrix<T> c = p.c.from(0, n);
    simd.copy(extent, {p.bias ? p.bias + n : nullptr}, c, {});
    for (Index k = 0; k < p.depth; k += kChunkDepth) {
      simd.weighted_rows({lesser(kChunkDepth, p.depth - k), extent.columns},
                         {p.a.from(0, k).data, p.a.column_stride},
                         {p.b.from(k, n).data, p.b.row_stride}, space.b);
      simd.add(extent, c, {space.b}, c, {});
    }
  }
}

/// Whether both operands run along the sum, and C is too narrow to fill the tile's lanes.
template <class T>
bool suits_dots(const Routines<T>& simd, const Problem<T>& p) {
  return p.a.column_stride == 1 && p.b.row_stride == 1 && p.depth >= simd.lanes &&
         p.depth <= kChunkDepth * simd.lanes && lesser(p.rows, p.columns) <= 4;
}

/// C is cut into a grid of blocks: small enough for the workspace, and enough for the threads.
struct Grid {
  Index rows, columns;  // of a block
  Index down, across;

  Grid(Index m, Index n, Index panel, Index wanted) {
    down = ceil_div(m, kBlockRows);
    across = 1;
    // Cutting the longer side repeats the least packing.
    while (down * across < wanted || (down * across) % wanted != 0) {
      const bool can_cut_rows = m / (down + 1) >= 6, can_cut_columns = across < ceil_div(n, panel);
      if (can_cut_columns && (!can_cut_rows || n / across >= m / down)) {
        ++across;
      } else if (can_cut_rows) {
        ++down;
      } else {
        break;
      }
    }
    rows = ceil_div(m, down);
    columns = round_up(ceil_div(n, across), panel);
  }
};

Index leading_offset(const Shape& leading, const Shape& strides, Index index) {
  Index offset = 0;
  for (size_t axis = leading.size(); axis-- > 0; index /= leading[axis]) {
    offset += index % leading[axis] * strides[axis];
  }
  return offset;
}

/// Runs `count` problems of one shape; problem_at(i) gives each.
template <class T, class ProblemAt>
void run_all(Index count, const ProblemAt& problem_at) {
  const Routines<T>& simd = routines<T>();
  const Problem<T> first = problem_at(0);
  const bool dots = suits_dots(simd, first);
  const bool streams = first.rows == 1 && first.b.column_stride == 1 && first.columns >= 256 &&
                       first.depth * first.columns > 4 * kCached<T>;
  const double vectors = static_cast<double>(first.columns) /
                         static_cast<double>(dots ? simd.lanes : lesser(simd.lanes, first.columns));
  const double cycles =
      static_cast<double>(count * greater(first.rows, 4) * first.depth) / 2 * vectors;
  const int threads =
      cycles < 2 * kCyclesPerThread
          ? 1
          : static_cast<int>(std::min<double>(cycles / kCyclesPerThread, thread_count()));

  thread_local Buffer memory;
  if (memory.bytes < threads * sizeof(Workspace<T>))
    memory = allocate(threads * sizeof(Workspace<T>));
  const auto solve = [&, spaces = reinterpret_cast<Workspace<T>*>(memory.data())](
                         const Problem<T>& p, int thread) {
    if (streams) return multiply_row(simd, p, spaces[thread]);
    if (!dots) return multiply_tiles(simd, p, spaces[thread]);
    simd.dots({p.rows, p.columns}, p.depth, {p.a.data, p.a.row_stride},
              {p.b.data, p.b.column_stride}, p.c);
    if (p.bias) simd.copy({p.rows, p.columns}, p.c, p.c, {p.bias});
  };
  // Dividing up a small product would take longer than computing it.
  if (count * threads == 1 && first.rows <= kBlockRows)
    return parallel(1, [&](Worker&) { solve(first, 0); });

  const Grid grid(first.rows, first.columns, simd.panel,
                  count >= 4 * threads ? 1 : threads / std::gcd(count, threads));
  const Index blocks = grid.down * grid.across;
  parallel(threads, cycles, [&](Worker& worker) {
    worker.share(lesser(count * blocks, threads == 1 ? 1 : 8 * threads), [&](Share share) {
      const Range units = share.of(count * blocks);
      for (Index unit = units.begin; unit < units.end; ++unit) {
        const Range m = piece_of(first.rows, grid.rows, unit % blocks / grid.across);
        const Range n = piece_of(first.columns, grid.columns, unit % grid.across);
        if (m.size() <= 0 || n.size() <= 0) continue;
        solve((count == 1 ? first : problem_at(unit / blocks)).block(m, n), worker.index());
      }
    });
  });
}

/// Cuts a long sum into pieces and adds those in double. It keeps the sum accurate, and gives the
/// threads something to share when C is small.
template <class T>
void run_in_pieces(const Problem<T>& p, Index piece) {
  const Index pieces = ceil_div(p.depth, piece), size = p.rows * p.columns;
  const auto partials = std::make_unique_for_overwrite<T[]>((pieces + 1) * size);
  run_all<T>(pieces, [&](Index i) {
    const Range k = piece_of(p.depth, piece, i);
    return Problem<T>{p.rows,
                      k.size(),
                      p.columns,
                      p.a.from(0, k.begin),
                      p.b.from(k.begin, 0),
                      nullptr,
                      {partials.get() + i * size, p.columns}};
  });
  parallel(1, [&](Worker&) {
    T* const sums = partials.get() + pieces * size;
    routines<T>().column_sums({pieces, size}, {partials.get(), size}, 1, sums);
    routines<T>().copy({p.rows, p.columns}, {sums, p.columns}, p.c, {p.bias});
  });
}

template <class T>
void run(const Matmul& given) {
  Index count = 1;
  for (const Index size : given.leading) count *= size;
  const Index size = given.rows * given.columns, c_stride = given.columns + given.c_gap;
  if (count * size == 0) return;

  const auto problem_at = [&](Index i) {
    const auto operand = [&](const Matmul::Operand& x) {
      return Strided<T>{
          static_cast<const T*>(x.data) + leading_offset(given.leading, x.leading_strides, i),
          x.row_stride, x.column_stride};
    };
    Problem<T> p{given.rows,
                 given.depth,
                 given.columns,
                 operand(given.a),
                 operand(given.b),
                 static_cast<const T*>(given.bias),
                 {static_cast<T*>(given.c) + i * given.rows * c_stride, c_stride}};
    // A column of results from a column-major A is the same memory as a row, which fills the lanes.
    if (c_stride == 1 && p.a.row_stride == 1 && p.a.column_stride != 1 && !p.bias) {
      return Problem<T>{1,       p.depth,           p.rows, p.b.transposed(), p.a.transposed(),
                        nullptr, {p.c.data, p.rows}};
    }
    return p;
  };

  const Index piece = size <= 64 * 64 ? kChunkDepth * routines<T>().lanes : kShortDepth;
  if (given.depth == 0) {
    const Matrix<T> c{static_cast<T*>(given.c), c_stride};
    routines<T>().copy({count * given.rows, given.columns}, {static_cast<const T*>(given.bias), 0},
                       c, {});
  } else if (given.depth <= piece) {
    run_all<T>(count, problem_at);
  } else {
    for (Index i = 0; i < count; ++i) run_in_pieces(problem_at(i), even_piece(given.depth, piece));
  }
}

}  // namespace

void matmul(const Matmul& product) {
  with_type(product.dtype, [&]<class T>() { run<T>(product); });
}

}  // namespace fastnn::cpu
