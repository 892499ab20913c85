#include "core/compile.h"

#include <bit>
#include <limits>

#include "core/draft.h"

namespace fastnn {
namespace {

Id gather(Draft& draft, Source source, Index size, const Scaling& scaling = {}) {
  const Id rows = draft.program.add_rows(size);
  draft.emit(op::Gather{source, scaling, rows});
  return rows;
}

Id gather_targets(Draft& draft) {
  const Objective& objective = draft.request.objective;
  const Index size = objective.target_size(draft.graph);
  if (draft.request.plain_targets) return draft.program.add({Home::Target, size, size});
  return gather(draft, Source::Target, size, {objective.target_scale, objective.target_offset});
}

/// Makes `tensor` land in the caller's memory, through a copy if it is there already.
Id deliver(Draft& draft, Id tensor, Home home) {
  if (draft.program.tensors[tensor].home != Home::Rows) {
    const Id copy = draft.rows_like(tensor);
    draft.emit(op::Rescale{{}, tensor, copy});
    tensor = copy;
  }
  draft.expose(tensor, home);
  return tensor;
}

Id callers_gradient(Draft& draft) {
  const Id gradient = draft.program.add_rows(draft.graph.size(draft.request.last));
  draft.expose(gradient, Home::OutputGradient);
  return gradient;
}

void write_checks(Draft& draft) {
  constexpr double kAny = std::numeric_limits<double>::infinity();
  // Scaling the targets may round 1 to just above it.
  constexpr double kSlack = 1e-9;
  const Objective& objective = draft.request.objective;
  if (!draft.request.integer_input) {
    write_forward(draft);
    draft.emit(op::Check{Source::Input, false, false, -kAny, kAny, draft.values[0]});
  }
  if (objective.needs_targets()) {
    op::Check check{Source::Target, objective.ignore_nan, objective.labels, -kAny,
                    kAny,           gather_targets(draft)};
    if (objective.labels || objective.is_binary() || objective.is_cross_entropy()) {
      check.low = -kSlack;
      check.high = objective.labels
                       ? static_cast<double>(draft.graph.channels(objective.output) - 1)
                       : 1 + kSlack;
    }
    draft.emit(check);
  }
  if (draft.request.sample_weights) {
    draft.emit(op::Check{Source::SampleWeight, false, false, 0, kAny,
                         gather(draft, Source::SampleWeight, 1)});
  }
}

/// Returns the gradient of the loss's input, if training.
Id write_objective(Draft& draft) {
  const Objective& objective = draft.request.objective;
  const Index channels = draft.graph.channels(objective.output);
  const Id y = draft.values[objective.output];
  const Id target = objective.needs_targets() ? gather_targets(draft) : kNone;
  if (objective.accuracy || objective.errors)
    draft.emit(op::Metrics{objective, channels, y, target});
  if (objective.is_custom()) {
    // A copy, since the backward pass may read y and the caller may write to it.
    const Id copy = draft.rows_like(y);
    draft.emit(op::Rescale{{}, y, copy});
    deliver(draft, copy, Home::Output);
    draft.emit(op::Pause{});
    return callers_gradient(draft);
  }
  const Id weight = draft.request.sample_weights ? gather(draft, Source::SampleWeight, 1) : kNone;
  const Id dy = draft.rows_like(y);
  draft.emit(op::Loss{objective, channels, y, target, weight, dy, draft.is(Purpose::Train)});
  return dy;
}

void write_jacobian(Draft& draft) {
  draft.emit(op::Pause{});
  // Each run of the rest takes one unit vector for all rows, and fills one row of each Jacobian.
  const Id unit = callers_gradient(draft);
  draft.program.tensors[unit].stride = 0;
  const Id dx = deliver(draft, write_backward(draft, unit), Home::InputGradient);
  draft.program.tensors[dx].stride *= draft.graph.size(draft.request.last);
}

void write_update(Draft& draft) {
  for (int layer = draft.request.frozen; layer < draft.request.last; ++layer) {
    const auto& parameters = draft.graph.layers[layer].parameters;
    for (size_t which = 0; which < parameters.size(); ++which) {
      if (draft.graph.parameters[parameters[which]].trainable) draft.sink(layer, which);
    }
  }
  draft.emit(op::Update{draft.sinks});
}

void write_operator_backward(Draft& draft) {
  const Id dx = write_backward(draft, callers_gradient(draft));
  if (dx != kNone) deliver(draft, dx, Home::InputGradient);
  for (size_t i = 0; i < draft.sinks.size(); ++i) {
    const WeightShape shape = draft.graph.parameters[i].matrices;
    const Id plain =
        draft.program.add({i == 0 ? Home::WeightGradient : Home::BiasGradient, shape.size()});
    draft.emit(op::Unpack{shape, draft.sinks[i].gradient, plain});
  }
}

}  // namespace

Index most_inference_rows(const Graph& graph) {
  Index widest = 1;
  for (int value = 0; value <= graph.output(); ++value) widest = greater(widest, graph.size(value));
  const Index rows = within((64 << 20) / (widest * size_of(graph.dtype)), 1, 4096);
  return static_cast<Index>(std::bit_floor(static_cast<size_t>(rows)));
}

Program compile(const Graph& graph, const std::vector<Range>& places, const Request& request) {
  Draft draft(graph, places, request);
  if (!draft.is(Purpose::Check) && !draft.is(Purpose::Update)) write_forward(draft);
  switch (request.purpose) {
    case Purpose::Predict:
    case Purpose::OperatorForward:
      deliver(draft,
              request.then.empty()
                  ? draft.values[request.last]
                  : write_activation(draft, read_activation({request.then, "", {}, {}})),
              Home::Output);
      break;
    case Purpose::Jacobian:
      write_jacobian(draft);
      break;
    case Purpose::Check:
      write_checks(draft);
      break;
    case Purpose::Evaluate:
      write_objective(draft);
      break;
    case Purpose::Gradients:
    case Purpose::Train:
      write_backward(draft, write_objective(draft));
      if (request.clips) draft.emit(op::Update{draft.sinks});
      break;
    case Purpose::Update:
      write_update(draft);
      break;
    case Purpose::OperatorBackward:
      write_operator_backward(draft);
      break;
  }
  return std::move(draft.program);
}

}  // namespace fastnn
