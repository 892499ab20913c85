// The product of a matrix given by its nonzero terms and a dense one. Each vector of B is loaded
// for a single multiply-add, so B should lie in the first-level cache.
#include "cpu/routines/families.h"
#include "cpu/simd/nonzeros.h"

namespace fastnn::cpu::FASTNN_ISA {
namespace {

template <class T, int Vectors>
void sparse_rows(const SparseProduct<T>& given) {
  const SparseProduct<T> p = given;
  const T* b[Vectors];
  FASTNN_UNROLL
  for (int v = 0; v < Vectors; ++v) b[v] = stepped(p.b, p.strips[v].in_b);

  for (Index m = 0; m < p.rows; ++m) {
    if (p.lists.counts[m] == 0) continue;
    Vec<T> sums[Vectors] = {};
    const auto* offset = p.lists.offsets.row(m);
    for (const T *term = p.lists.values.row(m), *end = term + p.lists.counts[m]; term != end;
         ++term, ++offset) {
      const Vec<T> value = *term;
      FASTNN_UNROLL
      for (int v = 0; v < Vectors; ++v)
        sums[v] = fma(value, Whole<T>{}.load(b[v] + *offset), sums[v]);
    }
    FASTNN_UNROLL
    for (int v = 0; v < Vectors; ++v) {
      T* const c = p.c + p.c_rows[m] + p.strips[v].in_c;
      if (p.strips[v].width < kLanes<T>) sums[v] = Partial<T>(p.strips[v].width).keep(sums[v]);
      Whole<T>{}.store(c, Whole<T>{}.load(c) + sums[v]);
    }
  }
}

template <class T, size_t... Vectors>
void sparse_product(const SparseProduct<T>& p) {
  static constexpr void (*kByVectors[])(const SparseProduct<T>&) = {sparse_rows<T, Vectors + 1>...};
  kByVectors[p.vectors - 1](p);
}

/// Fills list `index` with the values of a row that are not zero, where entry(column, access)
/// returns a vector of values and their offsets.
template <class T, class Entry>
FASTNN_INLINE void fill_list(const Lists<T>& lists, Index index, Index columns,
                             const Entry& entry) {
  T* const values = lists.values.row(index);
  auto* const offsets = lists.offsets.row(index);
  Index count = 0;
  for_vectors<T>(columns, [&](Index n, auto access) FASTNN_LAMBDA {
    const auto [value, offset] = entry(n, access);
    const Nonzeros<T> nonzeros(value);
    nonzeros.store(values + count, value);
    nonzeros.store(offsets + count,
                   Vec<T>::from_bits(__builtin_convertvector(offset.raw, typename Vec<T>::Bits)));
    count += nonzeros.count();
  });
  lists.counts[index] = count;
}

template <class T>
struct Entries {
  Vec<T> values, offsets;
};

template <class T>
void list_by_winner(Extent extent, In<T> values, In<T> winners, Index cells,
                    const Lists<T>& given) {
  const Lists<T> lists = given;
  for (Index m = 0; m < extent.rows; ++m) {
    for (Index cell = 0; cell < cells; ++cell) {
      fill_list(lists, cell * extent.rows + m, extent.columns,
                [&](Index n, auto access) FASTNN_LAMBDA {
        const auto won = equal(access.load(winners.row(m) + n), Vec<T>(cell));
        return Entries<T>{select(won, access.load(values.row(m) + n), Vec<T>(0)),
                          (lane_numbers<T>() + n) * kLanes<T>};
      });
    }
  }
}

template <class T>
void list_by_row(Extent extent, In<T> values, In<T> winners, const T* corners, const T* cells,
                 Index cell_count, const Lists<T>& given) {
  const Lists<T> lists = given;
  for (Index m = 0; m < extent.rows; ++m) {
    fill_list(lists, m, extent.columns, [&](Index n, auto access) FASTNN_LAMBDA {
      const Vec<T> winner = access.load(winners.row(m) + n);
      Vec<T> within = 0, cell = 0;
      for (Index i = 1; i < cell_count; ++i) {
        cell = cell + 1;
        within = select(equal(winner, cell), Vec<T>(cells[i]), within);
      }
      return Entries<T>{access.load(values.row(m) + n), access.load(corners + n) + within};
    });
  }
}

}  // namespace

void fill_sparse(Tables tables) {
  tables.each([]<class T>(Routines<T>& table) {
    table.list_by_winner = list_by_winner<T>;
    table.list_by_row = list_by_row<T>;
    table.sparse_product = []<size_t... Vectors>(std::index_sequence<Vectors...>) {
      return sparse_product<T, Vectors...>;
    }(std::make_index_sequence<kMostStrips>{});
  });
}

}  // namespace fastnn::cpu::FASTNN_ISA
