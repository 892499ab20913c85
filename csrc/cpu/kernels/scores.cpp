// The loss with its gradient, and the metrics. Totals are kept in double and added row by row.
#include <algorithm>
#include <cmath>

#include "cpu/kernels/lower.h"

namespace fastnn::cpu {
namespace {

template <class T>
Index argmax(const T* values, Index count) {
  Index best = 0;
  for (Index i = 1; i < count; ++i) best = values[i] > values[best] ? i : best;
  return best;
}

/// Sets verdict[0] to the right answers of one sample, and verdict[1] to all that have a target.
template <class T>
void judge(const op::Metrics& op, Index size, const T* y, const T* target, T* verdict) {
  Index correct = 0, judged = 0;
  if (op.objective.is_binary() || op.channels == 1) {
    const T threshold = op.objective.is_binary() ? 0 : 0.5;
    for (Index i = 0; i < size; ++i) {
      correct += y[i] > threshold ? target[i] > T(0.5) : y[i] <= threshold && target[i] <= T(0.5);
      judged += !std::isnan(target[i]);
    }
  } else {
    const Index width = op.objective.labels ? 1 : op.channels;
    for (const T* end = y + size; y != end; y += op.channels, target += width) {
      if (std::any_of(target, target + width, [](T t) { return std::isnan(t); })) continue;
      const Index guess = argmax(y, op.channels);
      const Index truth = op.objective.labels ? static_cast<Index>(*target) : argmax(target, width);
      correct += guess == truth && !std::isnan(y[guess]);
      ++judged;
    }
  }
  verdict[0] = static_cast<T>(correct);
  verdict[1] = static_cast<T>(judged);
}

/// Adds a kernel that gives record(scores, sums, rows) the sums of up to two columns of a tensor.
template <class Record>
void add_tally(Builder& builder, Id values, Record record) {
  builder.add({.name = "tally",
               .scope = Scope::Batch,
               .reads = {values},
               .cycles = 2 * static_cast<double>(builder.rows())},
              [=, last = builder.size(values) - 1](const auto& task) {
    // The last share, since the first gets every other kernel's odd unit.
    if (task.share.index != task.share.count - 1) return;
    const auto matrix = task[values];
    std::array<double, 2> sums{};
    for (Index row = 0; row < task.rows; ++row) {
      sums[0] += matrix.row(row)[0];
      sums[1] += matrix.row(row)[last];
    }
    record(*task.step.run.scores, sums, task.rows);
  });
}

void add_accuracy(Builder& builder, const op::Metrics& op) {
  const Id verdicts = builder.program.add_rows(2);
  builder.add({.name = "accuracy",
               .reads = {op.y, op.target},
               .writes = {verdicts},
               .cycles = builder.row_cycles(op.y, 16)},
              [=, size = builder.size(op.y)](const auto& task) {
    const auto y = task[op.y], target = task[op.target], out = task[verdicts];
    for_each_row(task, 1, [&](Index row, Range) {
      judge(op, size, y.row(row), target.row(row), out.row(row));
    });
  });
  add_tally(builder, verdicts, [](Scores& scores, std::array<double, 2> sums, Index) {
    scores.correct += sums[0];
    scores.judged += sums[1];
  });
}

void add_errors(Builder& builder, const op::Metrics& op) {
  std::vector<double> units(op.channels, 1);
  const std::vector<double>& scale = op.objective.target_scale;
  for (size_t c = 0; c < units.size() && !scale.empty(); ++c)
    units[c] = 1 / scale[c % scale.size()];

  builder.add({.name = "errors",
               .scope = Scope::Batch,
               .reads = {op.y, op.target},
               .cycles = builder.row_cycles(op.y, 64)},
              [=, size = builder.size(op.y)](const auto& task) {
    const auto y = task[op.y], target = task[op.target];
    const Range mine = task.share.of(op.channels);
    for (Index c = mine.begin; c < mine.end; ++c) {
      Scores::Channel totals = task.step.run.scores->channels[c];
      for (Index row = 0; row < task.rows; ++row) {
        for (Index i = c; i < size; i += op.channels) {
          const double truth = target.row(row)[i] * units[c];
          if (std::isnan(truth)) continue;
          const double error = y.row(row)[i] * units[c] - truth;
          if (totals.count++ == 0) totals.origin = truth;
          totals.absolute += std::abs(error);
          totals.squared += error * error;
          totals.sum += truth - totals.origin;
          totals.squares += (truth - totals.origin) * (truth - totals.origin);
        }
      }
      task.step.run.scores->channels[c] = totals;
    }
  });
}

}  // namespace

void lower(Builder& builder, const op::Loss& op) {
  const Index size = builder.size(op.y);
  const auto terms =
      static_cast<double>(op.objective.is_cross_entropy() ? size / op.channels : size);
  const int formula = op.objective.element_formula();
  const bool binary = op.objective.is_binary();
  const Id losses = builder.program.add_rows(1);

  builder.add({.name = "loss",
               .reads = {op.y, op.target, op.sample_weight},
               .writes = {losses, op.dy},
               .cycles = builder.row_cycles(op.y, formula < 0 || binary ? 40 : 4),
               .scratch = op.channels},
              [=]<class T>(const Task<T>& task) {
    const Objective& objective = *task.step.run.objective;
    const std::vector<double>& weights = objective.class_weight;
    const bool weighted = !weights.empty();
    if (!binary) std::ranges::copy(weights, task.scratch);
    const Range mine = task.share.of(task.rows);
    const auto at = [&](Id id) { return task[id].from(mine.begin); };
    const LossRows<T> rows{
        .extent = {mine.size(), size},
        .channels = op.channels,
        .y = at(op.y),
        .target = at(op.target),
        .sample_weight = at(op.sample_weight),
        .loss = at(losses),
        .dy = at(op.dy),
        .loss_scale = static_cast<T>(objective.scale / terms),
        .gradient_scale =
            static_cast<T>(objective.scale / terms / static_cast<double>(task.step.rows)),
        .options = {static_cast<T>(objective.delta), static_cast<T>(objective.label_smoothing),
                    static_cast<T>(weighted ? weights.front() : 1),
                    static_cast<T>(weighted ? weights.back() : 1)},
        .class_weight = weighted ? task.scratch : nullptr,
        .labels = objective.labels,
        .ignore_nan = objective.ignore_nan};
    formula < 0 ? task.simd.cross_entropy(rows) : task.simd.element_loss(formula, rows);
    if (op.stops && !task.simd.all_finite({mine.size(), 1}, rows.loss))
      task.step.run.diverged = true;
  });
  add_tally(builder, losses, [](Scores& scores, std::array<double, 2> sums, Index rows) {
    scores.loss_sum += sums[0];
    scores.rows += rows;
  });
}

void lower(Builder& builder, const op::Metrics& op) {
  if (op.objective.accuracy) add_accuracy(builder, op);
  if (op.objective.errors) add_errors(builder, op);
}

}  // namespace fastnn::cpu
