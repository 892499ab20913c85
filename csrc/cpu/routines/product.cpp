// The register tile, under every dense layer, convolution and matrix product.
#include "cpu/routines/tile.h"

namespace fastnn::cpu::FASTNN_ISA {
namespace {

// A tile's sums, one row of B and one element of A must fit the registers.
constexpr int most_rows(int vectors) { return vectors == kMostVectors ? 6 : 8; }

// A sum this long pays for fetching its tile of C beforehand.
constexpr Index kDepthToHideC = 128;

enum class Form : std::uint8_t {
  Plain,
  Ragged,    // the last vector of a row of B is read in part
  Lanewise,  // and A is read as vectors
};

/// Computes `rows` of C, in tiles of exactly Rows by Vectors.
template <class T, int Rows, int Vectors, Form kForm>
__attribute__((noinline)) void run_tiles(const Product<T>& p, Range rows, Upcoming<T>& next) {
  const Index rest = p.columns - (Vectors - 1) * kLanes<T>;
  const Partial<T> last(rest);
  const auto load = [&](const T* row, int v) FASTNN_LAMBDA {
    const T* const from = row + v * kLanes<T>;
    return kForm != Form::Plain && v == Vectors - 1 ? last.load(from) : Whole<T>{}.load(from);
  };

  for (Index first = rows.begin; first < rows.end; first += Rows) {
    Vec<T> sums[Rows][Vectors];
    const T* a[Rows];
    FASTNN_UNROLL
    for (int m = 0; m < Rows; ++m) {
      a[m] = stepped(p.a, p.a_rows[first + m]);
      FASTNN_UNROLL
      for (int v = 0; v < Vectors; ++v) sums[m][v] = 0;
    }

    if (Vectors == kMostVectors && p.depth >= kDepthToHideC) {
      for (int m = 0; m < Rows; ++m) {
        for (Index n = 0; n < p.columns; n += Upcoming<T>::kLine)
          __builtin_prefetch(p.c + p.c_rows[first + m] + n, 1, 2);
      }
    }
    // Each step of the sum fetches a line, as long as any are left.
    const T* ahead = next.size > 0 ? next.data : p.b.data;
    const Index leap = next.size > 0 ? next.stride : 0;
    next.size -= p.depth * leap;

    const T* b = p.b.data;
    for (const Index *step = p.a_steps, *end = step + p.depth; step != end;
         ++step, b += p.b.stride) {
      Vec<T> right[Vectors];
      FASTNN_UNROLL
      for (int v = 0; v < Vectors; ++v) right[v] = load(b, v);
      if constexpr (Vectors > 1) {
        __builtin_prefetch(ahead, 0, 2);
        ahead += leap;
      }
      FASTNN_UNROLL
      for (int m = 0; m < Rows; ++m) {
        const Vec<T> left = kForm == Form::Lanewise ? load(a[m] + *step, 0) : Vec<T>(a[m][*step]);
        FASTNN_UNROLL
        for (int v = 0; v < Vectors; ++v) sums[m][v] = fma(left, right[v], sums[m][v]);
      }
    }

    next.data = ahead;

    const auto c = [data = p.c, offsets = p.c_rows](Index m)
                       FASTNN_LAMBDA { return data + offsets[m]; };
    if (rest == kLanes<T>) {
      store_tile(sums, first, c, p.accumulate, p.epilogue, Whole<T>{});
    } else {
      store_tile(sums, first, c, p.accumulate, p.epilogue, last);
    }
  }
}

/// Cuts the rows into tiles whose heights differ by at most one, so that none is very short.
template <class T, int Vectors, Form kForm, size_t... Height>
void run_rows(const Product<T>& p, std::index_sequence<Height...>) {
  static constexpr void (*kByHeight[])(
      const Product<T>&, Range, Upcoming<T>&) = {run_tiles<T, Height + 1, Vectors, kForm>...};
  Upcoming<T> next = p.next;
  const Index tiles = ceil_div(p.rows, sizeof...(Height));
  if (tiles == 1) return kByHeight[p.rows - 1](p, {0, p.rows}, next);
  const Index height = p.rows / tiles, taller = p.rows % tiles * (height + 1);
  if (taller > 0) kByHeight[height](p, {0, taller}, next);
  kByHeight[height - 1](p, {taller, p.rows}, next);
}

template <class T, int Vectors = kMostVectors>
void run_columns(const Product<T>& p) {
  if constexpr (Vectors > 1) {
    if (p.columns <= (Vectors - 1) * kLanes<T>) return run_columns<T, Vectors - 1>(p);
  }
  constexpr std::make_index_sequence<most_rows(Vectors)> kHeights;
  if (p.b_padded || p.columns == Vectors * kLanes<T>) {
    run_rows<T, Vectors, Form::Plain>(p, kHeights);
  } else {
    run_rows<T, Vectors, Form::Ragged>(p, kHeights);
  }
}

template <class T>
void product(const Product<T>& p) {
  if (p.rows == 0) return;
  if (!p.lanewise) return run_columns(p);
  // Nothing is shared between vectors here, so a tile is one vector wide.
  for (Index n = 0; n < p.columns; n += kLanes<T>) {
    Product<T> part = p;
    part.columns = lesser(kLanes<T>, p.columns - n);
    part.a += n;
    part.b.data += n;
    part.c += n;
    part.epilogue = p.epilogue.from(0, n);
    run_rows<T, 1, Form::Lanewise>(part, std::make_index_sequence<most_rows(1)>{});
  }
}

template <class T, int Rows, int Columns>
FASTNN_INLINE void dot_tile(Index depth, In<T> a, In<T> b, Out<T> c) {
  Vec<T> sums[Rows][Columns] = {};
  for_vectors<T>(depth, [&](Index k, auto access) FASTNN_LAMBDA {
    FASTNN_UNROLL
    for (int m = 0; m < Rows; ++m) {
      FASTNN_UNROLL
      for (int n = 0; n < Columns; ++n) {
        sums[m][n] = fma(access.load(a.row(m) + k), access.load(b.row(n) + k), sums[m][n]);
      }
    }
  });
  FASTNN_UNROLL
  for (int m = 0; m < Rows; ++m) {
    FASTNN_UNROLL
    for (int n = 0; n < Columns; ++n) c.row(m)[n] = sum_lanes(sums[m][n]);
  }
}

template <class T, int Rows>
FASTNN_INLINE void dot_rows(Index columns, Index depth, In<T> a, In<T> b, Out<T> c) {
  Index n = 0;
  for (; n + 4 <= columns; n += 4) dot_tile<T, Rows, 4>(depth, a, b.from(n), c.from(0, n));
  for (; n + 2 <= columns; n += 2) dot_tile<T, Rows, 2>(depth, a, b.from(n), c.from(0, n));
  if (n < columns) dot_tile<T, Rows, 1>(depth, a, b.from(n), c.from(0, n));
}

template <class T>
void dots(Extent extent, Index depth, In<T> a, In<T> b, Out<T> c) {
  constexpr int kRows = kRegisters / 8;
  Index m = 0;
  for (; m + kRows <= extent.rows; m += kRows) {
    dot_rows<T, kRows>(extent.columns, depth, a.from(m), b, c.from(m));
  }
  for (; m < extent.rows; ++m) dot_rows<T, 1>(extent.columns, depth, a.from(m), b, c.from(m));
}

template <class T, int Rows>
FASTNN_INLINE void add_weighted_rows(Index columns, In<T> a, In<T> b, T* sums) {
  Vec<T> weights[Rows];
  for (int m = 0; m < Rows; ++m) weights[m] = *a.row(m);
  for_vectors<T>(columns, [&](Index n, auto access) FASTNN_LAMBDA {
    Vec<T> sum = access.load(sums + n);
    FASTNN_UNROLL
    for (int m = 0; m < Rows; ++m) sum = fma(weights[m], access.load(b.row(m) + n), sum);
    access.store(sums + n, sum);
  });
}

template <class T>
void weighted_rows(Extent extent, In<T> a, In<T> b, T* sums) {
  __builtin_memset(sums, 0, extent.columns * sizeof(T));
  Index m = 0;
  for (; m + 8 <= extent.rows; m += 8)
    add_weighted_rows<T, 8>(extent.columns, a.from(m), b.from(m), sums);
  for (; m < extent.rows; ++m) add_weighted_rows<T, 1>(extent.columns, a.from(m), b.from(m), sums);
}

template <class T>
double burn(Index rounds) {
  constexpr int kChains = 12;
  volatile T opaque = 0.5;
  const Vec<T> factor = static_cast<T>(opaque);
  Vec<T> chains[kChains];
  for (int i = 0; i < kChains; ++i) chains[i] = factor + i;
  for (Index round = 0; round < rounds; ++round) {
    FASTNN_UNROLL
    for (Vec<T>& chain : chains) chain = fma(chain, factor, factor);
  }
  for (const Vec<T> chain : chains) opaque = sum_lanes(chain);
  return static_cast<double>(rounds * kChains * kLanes<T>);
}

}  // namespace

void fill_product(Tables tables) {
  tables.each([]<class T>(Routines<T>& table) {
    table.lanes = kLanes<T>;
    table.panel = kMostVectors * kLanes<T>;
    table.product = product<T>;
    table.dots = dots<T>;
    table.weighted_rows = weighted_rows<T>;
    table.burn = burn<T>;
  });
}

}  // namespace fastnn::cpu::FASTNN_ISA
