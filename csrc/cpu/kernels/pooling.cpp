// Pooling and its gradients, shared out by the rows of whichever image is written.
#include "cpu/kernels/lower.h"

namespace fastnn::cpu {
namespace {

/// Adds a kernel that calls body(task, pooling, at), where at(id) is one sample of a tensor.
template <class Body>
void add_pooling(Builder& builder, Needs needs, const Window& window, Index channels, Index height,
                 Body body) {
  needs.cycles = builder.pass_cycles(channels, 2) * static_cast<double>(builder.rows()) *
                 static_cast<double>(window.out_pixels()) * static_cast<double>(window.taps());
  builder.add(std::move(needs), [=](const auto& task) {
    for_each_row(task, height, [&](Index row, Range rows) {
      body(task.simd, Pooling{window, channels, rows},
           [&](Id id) { return task[id].from(row).data; });
    });
  });
}

}  // namespace

void lower(Builder& builder, const op::MaxPool& op) {
  add_pooling(builder, {.name = "max-pool", .reads = {op.x}, .writes = {op.y, op.winners}},
              op.window, op.channels, op.window.height.out,
              [op](const auto& simd, const Pooling& pooling, auto at) {
    simd.max_pool(pooling, at(op.x), at(op.y), at(op.winners));
  });
}

void lower(Builder& builder, const op::MaxPoolBackward& op) {
  builder.pooled[op.dx] = {op.window, op.channels, op.dy, op.winners};
  add_pooling(builder,
              {.name = "max-pool-backward", .reads = {op.dy, op.winners}, .writes = {op.dx}},
              op.window, op.channels, op.window.height.in,
              [op](const auto& simd, const Pooling& pooling, auto at) {
    simd.max_pool_backward(pooling, at(op.dy), at(op.winners), at(op.dx));
  });
}

void lower(Builder& builder, const op::SumPool& op) {
  add_pooling(builder, {.name = "sum-pool", .reads = {op.x}, .writes = {op.y}}, op.window,
              op.channels, op.window.height.out,
              [op](const auto& simd, const Pooling& pooling, auto at) {
    simd.sum_pool(pooling, op.scale, at(op.x), at(op.y));
  });
}

void lower(Builder& builder, const op::SpreadPool& op) {
  add_pooling(builder, {.name = "spread-pool", .reads = {op.x}, .writes = {op.y}}, op.window,
              op.channels, op.window.height.in,
              [op](const auto& simd, const Pooling& pooling, auto at) {
    simd.spread_pool(pooling, op.scale, at(op.x), at(op.y));
  });
}

}  // namespace fastnn::cpu
