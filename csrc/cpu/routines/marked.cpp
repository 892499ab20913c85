// Products that pass over the zeros of their left operand or of their result, by a bit for each
// element. Most vectors of B are loaded for a single multiply-add, so B should lie in the
// first-level cache.
#include "cpu/routines/tile.h"
#include "cpu/simd/nonzeros.h"

namespace fastnn::cpu::FASTNN_ISA {
namespace {

/// Spreads the fetching of a region evenly over some turns.
template <class T>
class Fetcher {
 public:
  FASTNN_INLINE Fetcher(const Region<T>& region, Index turns)
      : region_(region), pace_(ceil_div(region.rows * ceil_div(region.columns, kLine), turns)) {}

  FASTNN_INLINE void take_turn() {
    for (Index i = 0; i < pace_ && region_.rows > 0; ++i) {
      T* const line = region_.data + column_;
      region_.claimed ? claim(line) : __builtin_prefetch(line, 0, 2);
      if ((column_ += kLine) < region_.columns) continue;
      column_ = 0;
      region_.data += region_.stride;
      --region_.rows;
    }
  }

 private:
  static constexpr Index kLine = Upcoming<T>::kLine;
  Region<T> region_;
  Index pace_, column_ = 0;
};

/// Calls body(v, vector) for each vector of row k of B.
template <int Vectors, class T, class Body>
FASTNN_INLINE void for_row(const Columns<T>& b, Index k, const Body& body) {
  constexpr int kLast = (Vectors - 1) / kMostVectors;
  const T* row = nullptr;
  FASTNN_UNROLL
  for (int v = 0; v < Vectors; ++v) {
    if (const int i = v / kMostVectors; v % kMostVectors == 0)
      row = stepped(b.panels[i].data, k * b.panels[i == kLast ? i : 0].stride);
    body(v, Whole<T>{}.load(row + v % kMostVectors * kLanes<T>));
  }
}

/// Adds the terms in `marks` to Count rows of sums, whose rows of A start at `a`.
template <int Count, class T, int Vectors>
FASTNN_INLINE void add_terms(const MarkedProduct<T>& p, Marks marks, const T* a,
                             Vec<T> (*sums)[Vectors]) {
  for (; marks != 0; marks &= marks - 1) {
    const Index k = __builtin_ctzll(marks);
    Vec<T> left[Count];
    for (int m = 0; m < Count; ++m) left[m] = a[m * p.a_row + k * p.a_step];
    for_row<Vectors>(p.b, k, [&](int v, Vec<T> right) FASTNN_LAMBDA {
      if constexpr (Count > 1) right = in_register(right);
      for (int m = 0; m < Count; ++m) sums[m][v] = fma(left[m], right, sums[m][v]);
    });
  }
}

template <class T, int Rows, int Vectors>
__attribute__((noinline)) void marked_rows(const MarkedProduct<T>& given, Range rows) {
  const MarkedProduct<T> p = given;
  Fetcher<T> fetcher(rows.begin == 0 ? p.next : Region<T>{}, rows.size() / Rows);
  for (Index first = rows.begin; first < rows.end; first += Rows) {
    fetcher.take_turn();
    Vec<T> sums[Rows][Vectors];
    const auto for_each_sum = [&](const auto& body) FASTNN_LAMBDA {
      FASTNN_UNROLL
      for (int m = 0; m < Rows; ++m) {
        FASTNN_UNROLL
        for (int v = 0; v < Vectors; ++v) body(sums[m][v], p.sums.row(first + m) + v * kLanes<T>);
      }
    };
    for_each_sum([&](Vec<T>& sum, const T* kept)
                     FASTNN_LAMBDA { sum = p.continues ? Whole<T>{}.load(kept) : Vec<T>(0); });

    // The terms that two rows have in common share their loads.
    const Marks* const marks = p.marks + first;
    const Marks common = Rows == 2 ? marks[0] & marks[Rows - 1] : 0;
    const T* const a = p.a + first * p.a_row;
    add_terms<Rows>(p, common, a, sums);
    FASTNN_UNROLL
    for (int m = 0; m < Rows; ++m) add_terms<1>(p, marks[m] ^ common, a + m * p.a_row, sums + m);

    if (const Target<T>& to = given.target; to.c.data) {
      store_tile(sums, first, [c = to.c](Index m) FASTNN_LAMBDA { return c.row(m); }, to.accumulate,
                 to.epilogue, Partial<T>(p.b.count - (Vectors - 1) * kLanes<T>));
    } else {
      for_each_sum([](Vec<T> sum, T* kept) FASTNN_LAMBDA { Whole<T>{}.store(kept, sum); });
    }
  }
}

template <class T, int Vectors = kMarkedVectors>
void marked_product(const MarkedProduct<T>& p) {
  if constexpr (Vectors > 1) {
    if (p.b.count <= (Vectors - 1) * kLanes<T>) return marked_product<T, Vectors - 1>(p);
  }
  Index paired = 0;
  if constexpr (2 * kMarkedVectors < kRegisters) {
    paired = p.in_order ? 0 : p.rows / 2 * 2;
    if (paired > 0) marked_rows<T, 2, Vectors>(p, {0, paired});
  }
  if (paired < p.rows) marked_rows<T, 1, Vectors>(p, {paired, p.rows});
}

template <class T, int Vectors>
__attribute__((noinline)) void sampled_rows(const SampledProduct<T>& given) {
  const SampledProduct<T> p = given;
  const Partial<T> last(p.b.count - (Vectors - 1) * kLanes<T>);
  for (Index m = 0; m < p.rows; ++m) {
    Vec<T> left[Vectors];
    FASTNN_UNROLL
    for (int v = 0; v < Vectors - 1; ++v) left[v] = Whole<T>{}.load(p.a.row(m) + v * kLanes<T>);
    left[Vectors - 1] = last.load(p.a.row(m) + (Vectors - 1) * kLanes<T>);

    T* const c = p.c.row(m);
    for (Marks marks = p.marks[m]; marks != 0; marks &= marks - 1) {
      const Index n = __builtin_ctzll(marks);
      Vec<T> sums[2] = {};
      for_row<Vectors>(p.b, n, [&](int v, Vec<T> right) FASTNN_LAMBDA {
        sums[v % 2] = v < 2 ? left[v] * right : fma(left[v], right, sums[v % 2]);
      });
      c[n] += sum_lanes(sums[0] + sums[1]);
    }
  }
}

template <class T, int Vectors = kMarkedVectors>
void sampled_product(const SampledProduct<T>& p) {
  if constexpr (Vectors > 1) {
    if (p.b.count <= (Vectors - 1) * kLanes<T>) return sampled_product<T, Vectors - 1>(p);
  }
  sampled_rows<T, Vectors>(p);
}

template <class T>
void mark_rows(Extent extent, In<T> a, Marks* marks) {
  for (Index m = 0; m < extent.rows; ++m) {
    Marks found = 0;
    for_vectors<T>(extent.columns, [&](Index k, auto access) FASTNN_LAMBDA {
      found |= Marks{Nonzeros<T>(access.load(a.row(m) + k)).lanes()} << k;
    });
    marks[m] = found;
  }
}

template <class T>
void mark_columns(Extent extent, In<T> a, Marks* marks) {
  using Bits = typename Vec<T>::Bits;
  using Wide = typename Register<Marks, kLanes<T> * sizeof(Marks)>::type;
  constexpr Index kBits = 31;  // in a lane of floats, beside the sign
  for_vectors<T>(extent.columns, [&](Index m, auto access) FASTNN_LAMBDA {
    Wide found{};
    for (Index first = 0; first < extent.rows; first += kBits) {
      Bits bits{};
      for (Index k = lesser(extent.rows, first + kBits) - 1; k >= first; --k) {
        bits += bits;
        bits = equal(access.load(a.row(k) + m), Vec<T>(0)) ? bits : bits + 1;
      }
      found |= __builtin_convertvector(bits, Wide) << first;
    }
    __builtin_memcpy(marks + m, &found, sizeof found);
  });
}

template <class T>
Index count_nonzeros(Extent extent, In<T> a) {
  Index count = 0;
  for (Index m = 0; m < extent.rows; ++m) {
    for_vectors<T>(extent.columns, [&](Index k, auto access) FASTNN_LAMBDA {
      count += Nonzeros<T>(access.load(a.row(m) + k)).count();
    });
  }
  return count;
}

}  // namespace

void fill_marked(Tables tables) {
  tables.each([]<class T>(Routines<T>& table) {
    table.count_nonzeros = count_nonzeros<T>;
    table.mark_rows = mark_rows<T>;
    table.mark_columns = mark_columns<T>;
    table.marked_product = marked_product<T>;
    table.sampled_product = sampled_product<T>;
  });
}

}  // namespace fastnn::cpu::FASTNN_ISA
