// A graph with its state, and the passes over data that use them. Any thread may call any method.
#pragma once

#include "core/plan_cache.h"
#include "core/state.h"

namespace fastnn {

struct Dataset {
  /// Gets the outputs of `rows` visits from `first` on, fills in their gradient, returns the loss.
  using Loss = std::function<double(const void* output, Index first, Index rows, void* gradient)>;

  ArrayView x, y, sample_weight;  // the last two may lack data
  const Index* order = nullptr;
  Index visits = 0;
  Loss loss;  // serves a custom objective
};

/// Called about ten times a second with the batches done, while nothing is locked. It may throw.
using Poll = std::function<void(Index)>;

class Network {
 public:
  /// A `blank` one has zeros for weights, for a caller who is about to write them all.
  Network(const std::vector<Node>& nodes, const Shape& input_shape, Dtype dtype, std::uint64_t seed,
          Backend& backend, bool blank = false);

  const Graph& graph() const { return graph_; }
  std::atomic<Index>& steps() { return state_.steps; }
  std::atomic<Index>& updates() { return state_.updates; }

  void read(Slot slot, int parameter, void* values);
  void write(Slot slot, int parameter, const void* values);
  void reset_moments();

  /// Value `last` from value `first`, through the activation `then` if there is one.
  void predict(const ArrayView& x, int first, int last, const std::string& then, void* y,
               const Poll& poll);
  /// Fills (rows, outputs, inputs).
  void jacobian(const ArrayView& x, void* jacobians, const Poll& poll);

  /// Refuses the first row that training could not use.
  void check(const Dataset& data, const Objective& objective, const Poll& poll);
  void evaluate(const Dataset& data, const Objective& objective, Scores& scores, const Poll& poll);
  /// Returns the loss of all data as one batch, and fills each parameter's gradient unless null.
  double gradients(const Dataset& data, const Objective& objective, int frozen,
                   const std::vector<void*>& gradients);
  void train(const Dataset& data, const Objective& objective, const UpdateRule& rule,
             std::span<const double> rates, Index batch_size, int frozen, Scores& scores,
             const Poll& poll);

  // A training step in two halves, between which the caller may sum gradients over processes.
  /// The elements of a flat gradient. Its layout depends on the backend and the instruction set.
  Index flat_size() const { return state_.places().empty() ? 0 : state_.places().back().end; }
  /// Takes all data as the rows of one batch from `rows_before` on. Frozen parts are not written.
  void backward(const Dataset& data, const Objective& objective, int frozen, Index rows_before,
                Scores& scores, void* flat_gradient);
  /// Updates the layers [frozen, last).
  void update(const UpdateRule& rule, double rate, int frozen, int last, void* flat_gradient);

  std::string describe_plan(Index batch_size, bool training, int threads);

 private:
  std::shared_mutex& mutex();
  Index inference_rows(Index rows) const;
  PlanCache::Lease lease(const Request& request);
  Request request_for(Purpose purpose, const Dataset& data, const Objective& objective) const;
  void bind(Run& run);
  void bind(Run& run, const Dataset& data, const Objective& objective, Scores& scores);
  Index advance(const PlanCache::Lease& plan, const Request& request, const Dataset& data,
                Run& run);
  void bind(Run& run, const UpdateRule& rule);
  void require_finite(const Run& run) const;

  Graph graph_;
  Backend& backend_;
  State state_;
  PlanCache plans_;
  Key key_;
  Index most_inference_rows_;
};

}  // namespace fastnn
