// Pooling, with vectors along the channels.
#include "cpu/routines/families.h"

namespace fastnn::cpu::FASTNN_ISA {
namespace {

/// The cells of one window that lie inside the image.
struct Cells {
  Index rows, columns;
  Index offset, pitch, step;  // of the first cell, and from row to row and cell to cell
  Index first_tap, taps_per_row;

  /// Calls body(offset, tap) for each, row by row.
  template <class Body>
  FASTNN_INLINE void each(const Body& body) const {
    for (Index y = 0; y < rows; ++y) {
      for (Index x = 0; x < columns; ++x) {
        body(offset + y * pitch + x * step, first_tap + y * taps_per_row + x);
      }
    }
  }
};

/// Windows of this size that lie side by side get loops that the compiler unrolls.
struct Size {
  int height = 0, width = 0;

  FASTNN_INLINE bool tiles(const Window& w) const {
    return w.height.kernel == height && w.height.stride == height && !w.height.padded() &&
           w.width.kernel == width && w.width.stride == width && !w.width.padded();
  }
};

/// Calls body(cells, output offset, access) for each vector of channels of the windows in output
/// rows `outputs`, leaving out the cells that are not in input rows `inputs`.
template <class T, Size kSize, class Body>
FASTNN_INLINE void walk(const Pooling& pooling, Range outputs, Range inputs, const Body& body) {
  const Axis height = pooling.window.height, width = pooling.window.width;
  const Index channels = pooling.channels, pitch = width.in * channels;
  for (Index y = outputs.begin; y < outputs.end; ++y) {
    Range rows = height.inputs_of(y);
    rows = {greater(rows.begin, inputs.begin), lesser(rows.end, inputs.end)};
    for (Index x = 0; x < width.out; ++x) {
      const Range columns = width.inputs_of(x);
      const Cells cells = kSize.height > 0
                              ? Cells{kSize.height,
                                      kSize.width,
                                      y * kSize.height * pitch + x * kSize.width * channels,
                                      pitch,
                                      channels,
                                      0,
                                      kSize.width}
                              : Cells{rows.size(),
                                      columns.size(),
                                      rows.begin * pitch + columns.begin * channels,
                                      pitch,
                                      channels,
                                      (rows.begin - height.start(y)) * width.kernel +
                                          columns.begin - width.start(x),
                                      width.kernel};
      for_vectors<T>(channels, [&](Index c, auto access) FASTNN_LAMBDA {
        Cells shifted = cells;
        shifted.offset += c;
        body(shifted, (y * width.out + x) * channels + c, access);
      });
    }
  }
}

template <class T, class Body>
FASTNN_INLINE void for_each_window(const Pooling& pooling, Range outputs, Range inputs,
                                   const Body& body) {
  constexpr Size kSquare{2, 2}, kPair{2, 1};
  const bool uncut = inputs.begin % 2 == 0 && inputs.end >= 2 * outputs.end;
  if (uncut && kSquare.tiles(pooling.window))
    return walk<T, kSquare>(pooling, outputs, inputs, body);
  if (uncut && kPair.tiles(pooling.window)) return walk<T, kPair>(pooling, outputs, inputs, body);
  walk<T, Size{}>(pooling, outputs, inputs, body);
}

/// Sets each cell of y in `pooling.rows` to the sum of what its windows give it. `source(output
/// offset, access)` returns a function from a tap to that window's gift.
template <class T, class Source>
FASTNN_INLINE void scatter(const Pooling& pooling, T* y, const Source& source) {
  const auto [height, width] = pooling.window;
  const auto overlaps = [](const Axis& a) { return a.stride < a.kernel; };
  const auto covers = [](const Axis& a) { return a.stride == a.kernel && a.start(a.out) >= a.in; };
  const bool adds = overlaps(height) || overlaps(width);
  if (!covers(height) || !covers(width)) {
    const Index pitch = width.in * pooling.channels;
    __builtin_memset(y + pooling.rows.begin * pitch, 0, pooling.rows.size() * pitch * sizeof(T));
  }
  for_each_window<T>(pooling, height.outputs_over(pooling.rows), pooling.rows,
                     [&](const Cells& cells, Index output, auto access) FASTNN_LAMBDA {
    const auto gift = source(output, access);
    cells.each([&](Index offset, Index tap) FASTNN_LAMBDA {
      access.store(y + offset, adds ? access.load(y + offset) + gift(tap) : gift(tap));
    });
  });
}

/// The first of equal maxima wins, and NaN beats everything.
template <class T>
void max_pool(const Pooling& pooling, const T* x, T* y, T* winners) {
  for_each_window<T>(pooling, pooling.rows, {0, pooling.window.height.in},
                     [&](const Cells& cells, Index output, auto access) FASTNN_LAMBDA {
    Vec<T> best = -__builtin_inf();
    cells.each([&](Index offset, Index) FASTNN_LAMBDA {
      const Vec<T> value = access.load(x + offset);
      best = select(is_nan(value), value, larger(value, best));
    });
    if (winners) {
      Vec<T> winner = __builtin_inf();
      cells.each([&](Index offset, Index tap) FASTNN_LAMBDA {
        winner = select(access.load(x + offset).bits() == best.bits(), smaller(Vec<T>(tap), winner),
                        winner);
      });
      access.store(winners + output, winner);
    }
    access.store(y + output, best);
  });
}

template <class T>
void max_pool_backward(const Pooling& pooling, const T* dy, const T* winners, T* dx) {
  scatter(pooling, dx, [&](Index output, auto access) FASTNN_LAMBDA {
    const Vec<T> winner = access.load(winners + output);
    const Vec<T> slope = access.load(dy + output);
    return [=](Index tap)
               FASTNN_LAMBDA { return select(equal(winner, Vec<T>(tap)), slope, Vec<T>(0)); };
  });
}

template <class T>
void sum_pool(const Pooling& pooling, double scale, const T* x, T* y) {
  for_each_window<T>(pooling, pooling.rows, {0, pooling.window.height.in},
                     [&](const Cells& cells, Index output, auto access) FASTNN_LAMBDA {
    const auto row = [&](Index i) FASTNN_LAMBDA {
      const T* const first = x + cells.offset + i * cells.pitch;
      if (cells.columns == 1) return access.load(first);
      return long_sum<T>(cells.columns, 1, [&](Index j) FASTNN_LAMBDA {
        return access.load(first + j * cells.step);
      });
    };
    access.store(y + output, long_sum<T>(cells.rows, scale, row));
  });
}

template <class T>
void spread_pool(const Pooling& pooling, double scale, const T* x, T* y) {
  scatter(pooling, y, [&](Index output, auto access) FASTNN_LAMBDA {
    return [value = access.load(x + output) * scale](Index) FASTNN_LAMBDA { return value; };
  });
}

}  // namespace

void fill_pooling(Tables tables) {
  tables.each([]<class T>(Routines<T>& table) {
    table.max_pool = max_pool<T>;
    table.max_pool_backward = max_pool_backward<T>;
    table.sum_pool = sum_pool<T>;
    table.spread_pool = spread_pool<T>;
  });
}

}  // namespace fastnn::cpu::FASTNN_ISA
