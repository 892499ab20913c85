#include "cuda/kernels/columns.h"
#include "cuda/kernels/lower.h"
#include "cuda/kernels/scores.h"

namespace fastnn::cuda {
namespace {

/// A block adds the errors of one channel, in the targets' units.
template <class T>
struct Errors {
  Pixels<T> y, target;
  int lines;
  const double* units;
  Scores::Channel* channels;

  __device__ void operator()(int c) const {
    Scores::Channel totals = channels[c];
    const auto truth_at = [&](int line) { return target.at(line, c) * units[c]; };
    if (totals.count == 0) {
      int first = thread_index();
      while (first < lines && std::isnan(truth_at(first))) first += kBlock;
      first = fold_block(first, 1, Least{});
      if (first < lines) totals.origin = truth_at(first);
    }
    double count = 0;
    Pair errors, targets;
    for (int line = thread_index(); line < lines; line += kBlock) {
      const double truth = truth_at(line), error = y.at(line, c) * units[c] - truth;
      if (std::isnan(truth)) continue;
      const double distance = truth - totals.origin;
      count += 1;
      errors = errors + Pair{std::fabs(error), error * error};
      targets = targets + Pair{distance, distance * distance};
    }
    totals.count += fold_block(count);
    errors = fold_block(errors);
    targets = fold_block(targets);
    totals.absolute += errors.first;
    totals.squared += errors.second;
    totals.sum += targets.first;
    totals.squares += targets.second;
    if (thread_index() == 0) channels[c] = totals;
  }
};

/// A tensor (rows, pieces), whose sum goes to one of the totals.
Id add_tally(Builder& builder, const Units& units, double Totals::* total) {
  const Id values = builder.single(Index{builder.rows()} * units.pieces);
  builder.defer("tally", {values}, [=]<class T>(const Frame<T>& f) {
    return Tally<T>{f[values].data, Index{f.rows} * units.pieces, &(f.totals->*total)};
  });
  return values;
}

void add_accuracy(Builder& builder, const op::Metrics& op) {
  const bool binary = op.objective.is_binary();
  const Units units(builder.size(op.y), binary ? 1 : op.channels);
  const Id correct = add_tally(builder, units, &Totals::correct);
  const Id judged = add_tally(builder, units, &Totals::judged);
  builder.add_rows("accuracy", {op.y, op.target, correct, judged}, units.threads(),
                   [=]<class T>(const Frame<T>& f) {
    return Accuracy<T>{units,        op.objective.labels, T(binary ? 0 : 0.5), f[op.y],
                       f[op.target], f[correct].data,     f[judged].data};
  });
}

void add_errors(Builder& builder, const op::Metrics& op) {
  const int channels = narrow(op.channels);
  const Index pixels = builder.size(op.y) / channels;
  const std::vector<double>& scale = op.objective.target_scale;
  std::vector<double> inverse(channels, 1);
  for (int c = 0; c < channels && !scale.empty(); ++c) inverse[c] = 1 / scale[c % scale.size()];
  const double* const units = builder.constants(inverse);
  builder.add("errors", {op.y, op.target}, [=]<class T>(const Frame<T>& f) {
    launch(Errors<T>{{f[op.y], pixels, channels},
                     {f[op.target], pixels, channels},
                     narrow(f.rows * pixels),
                     units,
                     f.totals->channels()},
           channels, kFoldBytes, f.stream);
  });
}

}  // namespace

void lower(Builder& builder, const op::Loss& op) {
  const auto formula = static_cast<signed char>(op.objective.element_formula());
  const Units units(builder.size(op.y), formula < 0 ? op.channels : 1);
  const Id losses = add_tally(builder, units, &Totals::loss);
  builder.add_rows("loss", {op.y, op.target, op.sample_weight, op.dy, losses}, units.threads(),
                   [=]<class T>(const Frame<T>& f) {
    return Loss<T>{.units = units,
                   .formula = formula,
                   .labels = op.objective.labels,
                   .ignore_nan = op.objective.ignore_nan,
                   .stops = op.stops,
                   .y = f[op.y],
                   .target = f[op.target],
                   .sample_weight = f[op.sample_weight],
                   .dy = f[op.dy],
                   .losses = f[losses].data,
                   .delta = static_cast<T>(op.objective.delta),
                   .smoothing = static_cast<T>(op.objective.label_smoothing),
                   .rows = f.rows,
                   .chunk = f.chunk,
                   .guard = f.guard()};
  });
}

void lower(Builder& builder, const op::Metrics& op) {
  if (op.objective.accuracy) add_accuracy(builder, op);
  if (op.objective.errors) add_errors(builder, op);
}

}  // namespace fastnn::cuda
