// Activations, softmax, residual sums and dropout.
#include "cpu/kernels/lower.h"

namespace fastnn::cpu {

void lower(Builder& builder, const op::Activate& op) {
  builder.add({.name = "activate",
               .reads = {op.x},
               .writes = {op.y},
               .cycles = builder.row_cycles(op.y, op.activation.is_relu() ? 2 : 12)},
              [op, size = builder.size(op.y)](const auto& task) {
    for_elements(task, size, [&](Extent extent, auto at) {
      task.simd.activate(op.activation, extent, at(op.x), at(op.y));
    });
  });
}

void lower(Builder& builder, const op::ActivateBackward& op) {
  builder.add({.name = "activate-backward",
               .reads = {op.x, op.dy},
               .writes = {op.dx},
               .cycles = builder.row_cycles(op.dx, op.activation.is_relu() ? 3 : 14)},
              [op, size = builder.size(op.dx)](const auto& task) {
    for_elements(task, size, [&](Extent extent, auto at) {
      task.simd.activate_backward(op.activation, extent, at(op.x), at(op.dy), at(op.dx));
    });
  });
}

void lower(Builder& builder, const op::Softmax& op) {
  builder.add({.name = "softmax",
               .reads = {op.x},
               .writes = {op.y},
               .cycles = builder.row_cycles(op.y, 30)},
              [op, pixels = builder.size(op.y) / op.channels](const auto& task) {
    for_pixels(task, pixels, op.channels, [&](Extent extent, auto at) {
      task.simd.softmax(op.logarithm, extent, at(op.x), at(op.y));
    });
  });
}

void lower(Builder& builder, const op::SoftmaxBackward& op) {
  builder.add({.name = "softmax-backward",
               .reads = {op.y, op.dy},
               .writes = {op.dx},
               .cycles = builder.row_cycles(op.y, 15)},
              [op, pixels = builder.size(op.y) / op.channels](const auto& task) {
    for_pixels(task, pixels, op.channels, [&](Extent extent, auto at) {
      task.simd.softmax_backward(op.logarithm, extent, at(op.y), at(op.dy), at(op.dx));
    });
  });
}

void lower(Builder& builder, const op::Add& op) {
  builder.add({.name = "add",
               .reads = {op.a, op.b, op.finish.mask},
               .writes = {op.y},
               .cycles = builder.row_cycles(op.y, 3)},
              [op, size = builder.size(op.y)](const auto& task) {
    for_elements(task, size, [&](Extent extent, auto at) {
      task.simd.add(extent, at(op.a), at(op.b), at(op.y),
                    {nullptr, op.finish.relu, at(op.finish.mask)});
    });
  });
}

void lower(Builder& builder, const op::Dropout& op) {
  builder.add(
      {.name = "dropout", .reads = {op.x}, .writes = {op.y}, .cycles = builder.row_cycles(op.y, 8)},
      [op, size = builder.size(op.y)](const auto& task) {
    const auto x = task[op.x], y = task[op.y];
    for_each_row(task, size, [&](Index row, Range elements) {
      task.simd.dropout(task.random(op.layer, row), op.rate, elements, x.row(row), y.row(row));
    });
  });
}

}  // namespace fastnn::cpu
