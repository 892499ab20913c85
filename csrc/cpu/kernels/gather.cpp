// From the caller's arrays, in whatever form they have, to rows of the network's element type.
#include <algorithm>
#include <bit>
#include <cmath>
#include <cstring>

#include "cpu/kernels/lower.h"

namespace fastnn::cpu {
namespace {

struct Bool {
  std::uint8_t byte;
  explicit operator double() const { return byte != 0; }
};

struct Half {
  std::uint16_t bits;
  explicit operator double() const {
    const int exponent = bits >> 10 & 31, mantissa = bits & 1023;
    const double size =
        exponent == 0
            ? mantissa * 0x1p-24
            : std::bit_cast<double>(std::uint64_t(exponent == 31 ? 2047 : exponent + 1008) << 52 |
                                    std::uint64_t(mantissa) << 42);
    return bits >> 15 ? -size : size;
  }
};

template <class Body>
void with_element(Element element, const Body& body) {
  switch (element) {
      // clang-format off
    case Element::Bool: return body(Bool{});
    case Element::Int8: return body(std::int8_t{});
    case Element::Int16: return body(std::int16_t{});
    case Element::Int32: return body(std::int32_t{});
    case Element::Int64: return body(std::int64_t{});
    case Element::UInt8: return body(std::uint8_t{});
    case Element::UInt16: return body(std::uint16_t{});
    case Element::UInt32: return body(std::uint32_t{});
    case Element::UInt64: return body(std::uint64_t{});
    case Element::Float16: return body(Half{});
    case Element::Float32: return body(float{});
    case Element::Float64: return body(double{});
      // clang-format on
  }
}

template <class S>
double read(const std::byte* from, bool swapped = false) {
  std::array<std::byte, sizeof(S)> bytes;
  std::memcpy(bytes.data(), from, sizeof(S));
  if (swapped) std::ranges::reverse(bytes);
  return static_cast<double>(std::bit_cast<S>(bytes));
}

/// A Scaling spelled out over a stretch of a row, so that loops over it vectorise.
struct Factors {
  static constexpr Index kStretch = 256;
  Index period;
  bool identity, uniform;
  std::vector<double> scale, offset;

  explicit Factors(const Scaling& given)
      : period(greater(1, greater(std::ssize(given.scale), std::ssize(given.offset)))),
        identity(given.scale.empty() && given.offset.empty()),
        uniform(period == 1) {
    for (Index i = 0; i < period + kStretch; ++i) {
      scale.push_back(given.scale.empty() ? 1 : given.scale[i % given.scale.size()]);
      // Adding -0 changes nothing, not even a zero's sign.
      offset.push_back(given.offset.empty() ? -0.0 : given.offset[i % given.offset.size()]);
    }
  }
};

/// Elements of the caller's, `stride` bytes apart. Those `ahead` bytes further on are needed soon.
struct Elements {
  const std::byte* data;
  Index stride;
  bool swapped = false;
  Index ahead = 0;

  const std::byte* at(Index i) const { return data + i * stride; }
  /// Inlined, or GCC finds that the call has no effect and drops it.
  FASTNN_INLINE void fetch_ahead(Index i) const { __builtin_prefetch(at(i) + ahead, 0, 2); }
};

/// Calls body(first, count) for each line's worth of dense elements, with one fetch for each.
/// Fetches that come in a burst would wait for each other.
template <class S, class Body>
FASTNN_INLINE void for_lines(const Elements& from, Range elements, const Body& body) {
  constexpr Index kLine = Upcoming<S>::kLine;
  Index i = elements.begin;
  for (; i + kLine <= elements.end; i += kLine) from.fetch_ahead(i), body(i, kLine);
  if (i < elements.end) from.fetch_ahead(i), body(i, elements.end - i);
  from.fetch_ahead(elements.end - 1);
}

/// Converts `from` into elements `columns` of a row.
template <class S, class T>
void convert(const Routines<T>& simd, const Elements from, const Factors& factors, Range columns,
             T* row) {
  T* __restrict const y = row + columns.begin;
  const Range all{0, columns.size()};
  const bool dense = from.stride == sizeof(S) && !from.swapped;
  if (std::is_same_v<S, T> && dense && factors.identity) {
    return simd.copy_ahead(all.end, from.data, from.ahead, y);
  }
  if (std::is_same_v<S, std::uint8_t> && dense && factors.uniform) {
    for_lines<S>(from, all, [](Index, Index) {});
    return simd.from_bytes(all.end, reinterpret_cast<const std::uint8_t*>(from.data),
                           factors.scale[0], factors.offset[0], y);
  }
  for (Index stretch = 0; stretch * Factors::kStretch < all.end; ++stretch) {
    const Range part = piece_of(all.end, Factors::kStretch, stretch);
    const Index phase = factors.uniform ? 0 : (columns.begin + part.begin) % factors.period;
    const double *scale = &factors.scale[phase], *offset = &factors.offset[phase];
    const auto put = [&](Index i, double value) {
      y[i] = static_cast<T>(value * scale[i - part.begin] + offset[i - part.begin]);
    };
    if (dense) {
      for_lines<S>(from, part, [&](Index first, Index count) {
        for (Index i = first; i < first + count; ++i) put(i, read<S>(from.data + i * sizeof(S)));
      });
    } else {
      for (Index i = part.begin; i < part.end; ++i)
        from.fetch_ahead(i), put(i, read<S>(from.at(i), from.swapped));
    }
  }
}

/// Elements `columns` of one row of an array, a run along its last axis at a time.
template <class S, class T>
void gather_row(const Routines<T>& simd, const ArrayView& array, const std::byte* row, Index ahead,
                const Factors& factors, Range columns, T* y) {
  const size_t last = array.rank - 1;
  if (last == 0) {
    return convert<S>(
        simd, {row + columns.begin * array.strides[0], array.strides[0], array.swapped, ahead},
        factors, columns, y);
  }
  std::array<Index, kMaxRank> at{};
  for (Index axis = static_cast<Index>(last), rest = columns.begin; axis >= 0;
       rest /= array.sizes[axis--]) {
    at[axis] = rest % array.sizes[axis];
    row += at[axis] * array.strides[axis];
  }
  while (columns.size() > 0) {
    const Index count = lesser(columns.size(), array.sizes[last] - at[last]);
    convert<S>(simd, {row, array.strides[last], array.swapped, ahead}, factors,
               {columns.begin, columns.begin + count}, y);
    columns.begin += count;
    row += count * array.strides[last];
    at[last] += count;
    for (size_t axis = last; axis > 0 && at[axis] == array.sizes[axis]; --axis) {
      row += array.strides[axis - 1] - at[axis] * array.strides[axis];
      at[axis] = 0;
      ++at[axis - 1];
    }
  }
}

/// Shuffled rows defeat the hardware's prefetcher. Returns the bytes from a row to one that comes
/// a little later in the run, or 0 if that needs no help.
template <class T>
Index leap_from(const Task<T>& task, const ArrayView& array, Index row, Index size) {
  const Index later = row + (size * array.element_bytes <= 256 ? 32 : 2);
  if (!task.step.run.order || task.step.first + task.first + later >= task.step.run.end) return 0;
  return (task.source_row(later) - task.source_row(row)) * array.row_stride;
}

/// Without a branch, so that it vectorises.
template <class T>
bool all_probabilities(const T* values, Index count) {
  int outside = 0;
  for (Index i = 0; i < count; ++i) outside |= !(values[i] >= 0) | !(values[i] <= 1);
  return outside == 0;
}

}  // namespace

void lower(Builder& builder, const op::Gather& op) {
  builder.add(
      {.name = "gather", .writes = {op.y}, .cycles = builder.row_cycles(op.y, 6)},
      [op, factors = Factors(op.scaling), size = builder.size(op.y)]<class T>(const Task<T>& task) {
    const ArrayView& array = *task.step.run.sources[static_cast<size_t>(op.source)];
    const auto y = task[op.y];
    with_element(array.element, [&]<class S>(S) {
      for_each_row(task, size, [&](Index row, Range columns) {
        const Index ahead = leap_from(task, array, row, size);
        const std::byte* const from = array.data + task.source_row(row) * array.row_stride;
        if (size > 1)
          return gather_row<S>(task.simd, array, from, ahead, factors, columns, y.row(row));
        // Most targets are a single value, which is not worth setting up the loops for.
        __builtin_prefetch(from + ahead, 0, 2);
        *y.row(row) =
            static_cast<T>(read<S>(from, array.swapped) * factors.scale[0] + factors.offset[0]);
      });
    });
  });
}

void lower(Builder& builder, const op::Rescale& op) {
  builder.add(
      {.name = "rescale", .reads = {op.x}, .writes = {op.y}, .cycles = builder.row_cycles(op.y, 8)},
      [op, factors = Factors(op.scaling), size = builder.size(op.y)]<class T>(const Task<T>& task) {
    const auto x = task[op.x], y = task[op.y];
    for_each_row(task, size, [&](Index row, Range columns) {
      convert<T>(task.simd,
                 {reinterpret_cast<const std::byte*>(x.row(row) + columns.begin), sizeof(T)},
                 factors, columns, y.row(row));
    });
  });
}

void lower(Builder& builder, const op::Check& op) {
  const auto passes = [op](double value) {
    if (std::isnan(value)) return op.allow_nan;
    return std::isfinite(value) && value >= op.low && value <= op.high &&
           (!op.whole || value == static_cast<double>(static_cast<Index>(value)));
  };
  builder.add({.name = "check", .reads = {op.x}, .cycles = builder.row_cycles(op.x, 3)},
              [op, passes, size = builder.size(op.x)](const auto& task) {
    const Range rows = task.share.of(task.rows);
    const auto x = task[op.x];
    if (std::isinf(op.low) && task.simd.all_finite({rows.size(), size}, x.from(rows.begin))) return;
    for (Index row = rows.begin; row < rows.end; ++row) {
      if (!op.whole && op.low <= 0 && op.high >= 1 && all_probabilities(x.row(row), size)) continue;
      const auto* bad = std::find_if_not(x.row(row), x.row(row) + size, passes);
      if (bad != x.row(row) + size) {
        return task.step.run.reject(op.source, task.source_row(row), *bad);
      }
    }
  });
}

}  // namespace fastnn::cpu
