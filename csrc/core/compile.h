// From a graph and a purpose to a program.
#pragma once

#include "core/program.h"

namespace fastnn {

enum class Purpose : std::uint8_t {
  Predict,
  Jacobian,
  Check,
  Evaluate,
  Gradients,
  Train,
  Update,           // applies a gradient that a training step left unapplied
  OperatorForward,  // these two take plain weights from the caller
  OperatorBackward,
};

/// The elements that lie unused after each row of the caller's arrays.
struct Gaps {
  Index x = 0, y = 0, dy = 0, dx = 0;
  bool operator==(const Gaps&) const = default;
};

/// Everything that a plan depends on, beside its graph.
struct Request {
  Purpose purpose = Purpose::Predict;
  Index rows = 0;
  int threads = 1;
  int first = 0, last = 0;  // values
  int frozen = 0;           // leading layers that do not learn
  bool plain_input = false, plain_targets = false, integer_input = false;
  bool sample_weights = false, clips = false;
  std::string then = {};  // an activation after `last`
  Objective objective = {};
  std::uint64_t owner = 0;  // tells apart the graphs that share a cache
  Gaps gaps = {};
  bool defers_update = false;  // a training step ends with its gradient
  bool input_gradient = true;  // an operator's backward pass gives one

  bool operator==(const Request&) const = default;
};

/// Enough rows to keep all threads busy, few enough that a value stays within 64 MiB.
Index most_inference_rows(const Graph& graph);

/// `places` has each parameter's packed elements in the flat buffers.
Program compile(const Graph& graph, const std::vector<Range>& places, const Request& request);

}  // namespace fastnn
