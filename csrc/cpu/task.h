// What a kernel sees when it runs: some rows, a share of the work on them, and its tensors.
#pragma once

#include "core/backend.h"
#include "cpu/dispatch.h"

namespace fastnn::cpu {

/// Where a tensor lies, relative to one of a thread's bases.
struct Address {
  static constexpr size_t kLocal = kHomes;  // the base after the homes
  size_t base;
  Index offset, stride;  // elements
};

/// One batch, as one thread sees it.
struct Step {
  Run& run;
  const Address* addresses;
  std::array<std::byte*, kHomes + 1> bases;
  Index index = 0;  // within the run
  Index first = 0;  // visit
  Index rows = 0;
  formula::StepConstants constants = {};
};

/// A kernel runs in one of two ways: alone on a slice of the batch, or with a share of all of it.
template <class T>
struct Task {
  using Value = T;

  const Routines<T>& simd;
  const Step& step;
  Index first, rows;  // the slice
  Share share;
  T* scratch;

  /// The tensor's rows from the slice's first. kNone gives a matrix without data.
  Matrix<T> operator[](Id id) const {
    if (id == kNone) return {};
    const auto [base, offset, stride] = step.addresses[id];
    // The caller's memory holds the rows of the whole run, the arena those of one batch.
    const Index row = base == Address::kLocal ? 0
                      : base >= static_cast<size_t>(Home::Input)
                          ? step.first - step.run.first + first
                          : first;
    return {reinterpret_cast<T*>(step.bases[base]) + offset + row * stride, stride};
  }

  Epilogue<T> epilogue(const Finish& finish) const {
    return {(*this)[finish.bias].data, finish.relu, (*this)[finish.mask]};
  }

  /// The row of the caller's arrays that is row `i` of the slice.
  Index source_row(Index i) const {
    const Index visit = step.first + first + i;
    return step.run.order ? step.run.order[visit] : visit;
  }

  Key random(int layer, Index row) const {
    const Run& run = step.run;
    return run.key.at(run.steps_before + step.index).at(layer).at(run.rows_before + first + row);
  }

  /// Hands over `size` elements of a finished gradient, from `offset` in its packed parameter.
  void deliver(const Sink& sink, Index offset, const T* gradient, Index size) const {
    if (sink.gradient == kNone) return update(sink, offset, gradient, size);
    simd.copy({1, size}, {gradient, 0}, (*this)[sink.gradient].from(0, offset), {});
  }

  /// Where a parameter's weights and their two moments lie, from `offset` on. Any may be missing.
  std::array<T*, 3> state(Id weights, Index offset) const {
    const auto moment = [&](size_t i) {
      T* const flat = reinterpret_cast<T*>(step.run.moments[i]);
      return flat ? flat + step.addresses[weights].offset + offset : nullptr;
    };
    return {(*this)[weights].from(0, offset).data, moment(0), moment(1)};
  }

  void update(const Sink& sink, Index offset, const T* gradient, Index size) const {
    const auto [weights, first, second] = state(sink.weights, offset);
    if (!simd.update(sink.bias ? step.constants.for_bias() : step.constants,
                     {size, gradient, weights, first, second})) {
      step.run.diverged = true;
    }
  }
};

/// Calls body(rows, units) for the up to three rectangles that make a share of a grid, row-major.
template <class Body>
void for_each_rectangle(Index rows, Index units, Share share, const Body& body) {
  if (share.count == 1) return body(Range{0, rows}, Range{0, units});
  for (Range cells = share.of(rows * units); cells.size() > 0;) {
    const Index row = cells.begin / units, unit = cells.begin % units;
    const Index whole_rows = unit == 0 ? cells.size() / units : 0;
    const Range part{unit, lesser(units, unit + cells.size())};
    body(Range{row, row + greater(whole_rows, 1)}, part);
    cells.begin += greater(whole_rows, 1) * part.size();
  }
}

/// Calls body(row, units) for each row in a share of the task's rows, each having `units` parts.
template <class T, class Body>
void for_each_row(const Task<T>& task, Index units, const Body& body) {
  for_each_rectangle(task.rows, units, task.share, [&](Range rows, Range part) {
    for (Index row = rows.begin; row < rows.end; ++row) body(row, part);
  });
}

/// Calls body(extent, at) over the task's elements, where at(id) is that part of a tensor.
template <class T, class Body>
void for_elements(const Task<T>& task, Index size, const Body& body) {
  constexpr Index kUnit = 64;
  for_each_rectangle(task.rows, ceil_div(size, kUnit), task.share, [&](Range rows, Range units) {
    const Range columns{units.begin * kUnit, lesser(size, units.end * kUnit)};
    body(Extent{rows.size(), columns.size()},
         [&](Id id) { return task[id].from(rows.begin, columns.begin); });
  });
}

/// The same, for matrices in which a row is the channels of one pixel.
template <class T, class Body>
void for_pixels(const Task<T>& task, Index pixels, Index channels, const Body& body) {
  if (pixels == 1) {
    const Range rows = task.share.of(task.rows);
    return body(Extent{rows.size(), channels}, [&](Id id) { return task[id].from(rows.begin); });
  }
  for_each_row(task, pixels, [&](Index row, Range part) {
    body(Extent{part.size(), channels}, [&](Id id) {
      return Matrix<T>{task[id].from(row, part.begin * channels).data, channels};
    });
  });
}

}  // namespace fastnn::cpu
