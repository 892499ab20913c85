// Copying, transposing, converting and scanning.
#include "cpu/routines/families.h"

namespace fastnn::cpu::FASTNN_ISA {
namespace {

template <class T>
void copy(Extent extent, In<T> x, Out<T> y, const Epilogue<T>& given) {
  const Epilogue<T> epilogue = given;
  const auto unbroken = [&](In<T> m) { return !m.data || m.stride == extent.columns; };
  if (!epilogue.bias && unbroken(x) && unbroken(y) && unbroken(epilogue.mask)) {
    extent = {1, extent.rows * extent.columns};
  }
  if (!x.data) {
    fill_matrix(extent, y, [](Index, Index, auto) FASTNN_LAMBDA { return Vec<T>(0); });
  } else {
    fill_matrix(extent, y, [&](Index m, Index n, auto access) FASTNN_LAMBDA {
      return finished(access.load(x.row(m) + n), epilogue, m, n, access);
    });
  }
}

template <class T>
void copy_ahead(Index count, const std::byte* x, Index ahead, T* y) {
  constexpr Index kLine = Upcoming<T>::kLine;
  for (; count >= kLine; count -= kLine, x += 64, y += kLine) {
    __builtin_prefetch(x + ahead, 0, 2);
    __builtin_memcpy(y, x, 64);
  }
  __builtin_prefetch(x + ahead, 0, 2);
  if (count == 0) return;
  __builtin_prefetch(x + ahead + count * sizeof(T) - 1, 0, 2);
  __builtin_memcpy(y, x, count * sizeof(T));
}

template <class T>
void from_bytes(Index count, const std::uint8_t* __restrict bytes, double scale, double offset,
                T* __restrict y) {
  for (Index i = 0; i < count; ++i) y[i] = static_cast<T>(bytes[i] * scale + offset);
}

template <class T>
bool all_finite(Extent extent, In<T> x) {
  if (x.stride == extent.columns) extent = {1, extent.rows * extent.columns};
  FiniteWatch<T> watch;
  for (Index m = 0; m < extent.rows; ++m) {
    for_vectors<T>(extent.columns, [&](Index n, auto access)
                                       FASTNN_LAMBDA { watch.see(access.load(x.row(m) + n)); });
  }
  return watch.all_finite();
}

}  // namespace

template <class T>
void transpose(Extent extent, In<T> x, Out<T> y, bool pad) {
  constexpr Index kSide = kLanes<T>;
  // One square: `rows` by `columns` of x, at most kSide each.
  const auto move = [&](Index m, Index n, Index rows, Index columns, auto from, auto to)
                        FASTNN_LAMBDA {
    Vec<T> square[kSide];
    const T* source = x.row(m) + n;
    FASTNN_UNROLL
    for (int i = 0; i < kSide; ++i, source = stepped(source, x.stride))
      square[i] = i < rows ? from.load(source) : Vec<T>(0);
    transpose_square(square);
    T* target = y.row(n) + m;
    FASTNN_UNROLL
    for (int i = 0; i < kSide; ++i, target = stepped(target, y.stride)) {
      if (i < columns) to.store(target, square[i]);
    }
  };
  for (Index m = 0; m < extent.rows; m += kSide) {
    for (Index n = 0; n < extent.columns; n += kSide) {
      const Index rows = lesser(kSide, extent.rows - m),
                  columns = lesser(kSide, extent.columns - n);
      if (rows == kSide && columns == kSide) {
        move(m, n, kSide, kSide, Whole<T>{}, Whole<T>{});
      } else if (pad && columns == kSide) {
        move(m, n, rows, kSide, Whole<T>{}, Whole<T>{});
      } else {
        move(m, n, rows, columns, Partial<T>(columns), Partial<T>(pad ? kSide : rows));
      }
    }
  }
}

template void transpose(Extent, In<float>, Out<float>, bool);
template void transpose(Extent, In<double>, Out<double>, bool);

void fill_movement(Tables tables) {
  tables.each([]<class T>(Routines<T>& table) {
    table.copy = copy<T>;
    table.copy_ahead = copy_ahead<T>;
    table.transpose = transpose<T>;
    table.from_bytes = from_bytes<T>;
    table.all_finite = all_finite<T>;
  });
}

}  // namespace fastnn::cpu::FASTNN_ISA
