// Layers that only move elements: permuting axes, and random flips and shifts.
#include <algorithm>

#include "cpu/kernels/lower.h"

namespace fastnn::cpu {
namespace {

struct Loop {
  Index count = 1, from = 0, to = 0;  // the last two are strides
};

/// The output's axes in order, without those of size one, and merged where the input allows.
std::vector<Loop> loops_of(const op::Permute& op) {
  Shape strides(op.shape.size(), 1);
  for (size_t i = strides.size() - 1; i > 0; --i) strides[i - 1] = strides[i] * op.shape[i];
  std::vector<Loop> loops;
  for (const Index axis : op.axes) {
    const Loop loop{op.shape[axis], strides[axis], 0};
    if (loop.count == 1) continue;
    if (!loops.empty() && loops.back().from == loop.count * loop.from) {
      loops.back() = {loops.back().count * loop.count, loop.from, 0};
    } else {
      loops.push_back(loop);
    }
  }
  Index stride = 1;
  for (auto loop = loops.rbegin(); loop != loops.rend(); stride *= loop++->count) loop->to = stride;
  return loops;
}

Loop take(std::vector<Loop>& loops, std::vector<Loop>::iterator loop) {
  const Loop taken = *loop;
  loops.erase(loop);
  return taken;
}

}  // namespace

void lower(Builder& builder, const op::Permute& op) {
  // Two loops make a plane, which is copied or transposed whole. The others pick the planes.
  std::vector<Loop> outer = loops_of(op);
  const Loop inner = outer.empty() ? Loop{1, 1, 1} : take(outer, outer.end() - 1);
  const Loop second = outer.empty()     ? Loop{}
                      : inner.from == 1 ? take(outer, outer.end() - 1)
                                        : take(outer, std::ranges::find(outer, 1, &Loop::from));
  const Index planes = builder.size(op.y) / inner.count / second.count;

  builder.add(
      {.name = "permute", .reads = {op.x}, .writes = {op.y}, .cycles = builder.row_cycles(op.y, 5)},
      [=](const auto& task) {
    for_each_row(task, planes, [&](Index row, Range mine) {
      for (Index plane = mine.begin; plane < mine.end; ++plane) {
        auto *x = task[op.x].row(row), *y = task[op.y].row(row);
        Index rest = plane;
        for (auto loop = outer.rbegin(); loop != outer.rend(); rest /= loop++->count) {
          x += rest % loop->count * loop->from;
          y += rest % loop->count * loop->to;
        }
        if (inner.from == 1) {
          task.simd.copy({second.count, inner.count}, {x, second.from}, {y, second.to}, {});
        } else {
          task.simd.transpose({inner.count, second.count}, {x, inner.from}, {y, second.to}, false);
        }
      }
    });
  });
}

namespace {

template <class T>
void mirror(const Jitter& image, const T* x, T* y) {
  const Index pitch = image.width * image.channels;
  for (Index row = 0; row < image.height; ++row, x += pitch, y += pitch) {
    if (image.channels == 1) {
      std::reverse_copy(x, x + pitch, y);
      continue;
    }
    for (Index cell = 0; cell < pitch; cell += image.channels) {
      for (Index c = 0; c < image.channels; ++c) y[cell + c] = x[pitch - image.channels - cell + c];
    }
  }
}

template <class T>
void shift(const Routines<T>& simd, const Jitter& image, Index down, Index right, const T* x,
           T* y) {
  const Index pitch = image.width * image.channels;
  const Extent kept{image.height - std::abs(down),
                    (image.width - std::abs(right)) * image.channels};
  if (down != 0 || right != 0) simd.copy({image.height, pitch}, {}, {y, pitch}, {});
  if (kept.rows <= 0 || kept.columns <= 0) return;
  const auto corner = [&](Index rows, Index cells) {
    return greater(rows, 0) * pitch + greater(cells, 0) * image.channels;
  };
  simd.copy(kept, {x + corner(-down, -right), pitch}, {y + corner(down, right), pitch}, {});
}

}  // namespace

void lower(Builder& builder, const op::Augment& op) {
  builder.add(
      {.name = "augment", .reads = {op.x}, .writes = {op.y}, .cycles = builder.row_cycles(op.y, 8)},
      [op](const auto& task) {
    for_each_row(task, 1, [&](Index row, Range) {
      const Key key = task.random(op.layer, row);
      const auto* x = task[op.x].row(row);
      auto* y = task[op.y].row(row);
      if (op.jitter.flip && key.below(2) == 1) return mirror(op.jitter, x, y);
      const auto draw = [&](int axis, Index most) {
        return (key.at(axis).below(2 * most + 1) - most) * (op.inverse ? -1 : 1);
      };
      shift(task.simd, op.jitter, draw(0, op.jitter.max_down), draw(1, op.jitter.max_right), x, y);
    });
  });
}

}  // namespace fastnn::cpu
