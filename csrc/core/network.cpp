#include "core/network.h"

#include <algorithm>
#include <bit>
#include <cmath>
#include <cstring>
#include <optional>
#include <utility>

namespace fastnn {
namespace {

using Clock = std::chrono::steady_clock;
constexpr auto kPollInterval = std::chrono::milliseconds(100);

// The network whose custom loss this thread is running, and whose lock it therefore holds.
thread_local const Network* calling_back = nullptr;

void require_rows(const char* name, const ArrayView& array, Index rows, Index size) {
  require(array.rows == rows, name, " has ", array.rows, " rows, but x has ", rows);
  require(rows == 0 || array.row_size() == size, name, " has ", array.row_size(),
          " values in a row, expected ", size);
}

/// Calls `advance` on visits [run.first, end) until they are done, polling in between.
template <class Advance>
void pass(Run& run, Index end, Index batch, const Poll& poll, Index& done, const Advance& advance) {
  while (run.first < end) {
    run.end = end;
    // One batch cannot be cut short, so it need not ask for the time.
    run.deadline =
        end - run.first > batch ? Clock::now() + kPollInterval : Clock::time_point::max();
    const Index batches = advance();
    run.first = lesser(end, run.first + batches * batch);
    done += batches;
    if (poll && run.first < end) poll(done);
  }
}

std::string explain(Source source, Index row, double value, const Objective& objective,
                    const Graph& graph) {
  const char* name = source == Source::Input    ? "x"
                     : source == Source::Target ? "y"
                                                : "sample_weight";
  if (std::isnan(value)) return join(name, " holds NaN in row ", row);
  if (std::isinf(value)) {
    return join(name, " holds an infinite value in row ", row, " (inf, or too large for ",
                graph.dtype == Dtype::Float32 ? "float32)" : "float64)");
  }
  const std::string found = join(name, " holds ", value, " in row ", row, ", but ");
  if (source == Source::SampleWeight) return found + "weights cannot be negative";
  if (!objective.labels) return join(found, objective.loss, " needs targets in [0, 1]");
  return join(found, "a label is an integer from 0 to ", graph.channels(objective.output) - 1);
}

}  // namespace

Network::Network(const std::vector<Node>& nodes, const Shape& input_shape, Dtype dtype,
                 std::uint64_t seed, Backend& backend, bool blank)
    : graph_(nodes, input_shape, dtype),
      backend_(backend),
      state_(graph_, backend),
      key_(seed, Stream::Steps),
      most_inference_rows_(most_inference_rows(graph_)) {
  if (!blank) state_.draw_weights(seed);
}

std::shared_mutex& Network::mutex() {
  require(calling_back != this, "a loss function cannot use the model that calls it");
  return state_.mutex();
}

void Network::read(Slot slot, int parameter, void* values) {
  const std::shared_lock lock(mutex());
  state_.read(slot, parameter, values);
}

void Network::write(Slot slot, int parameter, const void* values) {
  const std::unique_lock lock(mutex());
  state_.write(slot, parameter, values);
}

void Network::reset_moments() {
  const std::unique_lock lock(mutex());
  state_.reset_moments();
}

/// Powers of two, so that any number of different batch sizes needs only a few plans.
Index Network::inference_rows(Index rows) const {
  return lesser(static_cast<Index>(std::bit_ceil(static_cast<size_t>(rows))), most_inference_rows_);
}

PlanCache::Lease Network::lease(const Request& request) {
  return {plans_, backend_, graph_, state_.places(), request};
}

void Network::bind(Run& run) {
  run.bind(Home::Weights, state_.flat(Slot::Weights));
  run.weights_version = state_.version;
  run.key = key_;
  run.steps_before = state_.steps;
  run.updates_before = state_.updates;
}

void Network::predict(const ArrayView& x, int first, int last, const std::string& then, void* y,
                      const Poll& poll) {
  require(first >= 0 && first <= last && last <= graph_.output(), "the network has no values ",
          first, " to ", last);
  require_rows("x", x, x.rows, graph_.size(first));
  const Request request{.rows = inference_rows(x.rows),
                        .threads = backend_.threads(),
                        .first = first,
                        .last = last,
                        .plain_input = x.is_plain(graph_.dtype),
                        .then = then};
  const auto plan = lease(request);
  const Index row_bytes = graph_.size(last) * size_of(graph_.dtype);
  Run run;
  run.sources = {&x};
  Index done = 0;
  pass(run, x.rows, request.rows, poll, done, [&] {
    const std::shared_lock lock(mutex());
    bind(run);
    run.bind(Home::Input, x.data + run.first * x.row_stride);
    run.bind(Home::Output, static_cast<std::byte*>(y) + run.first * row_bytes);
    return plan.run(run);
  });
}

void Network::jacobian(const ArrayView& x, void* jacobians, const Poll& poll) {
  const Index inputs = graph_.size(0), outputs = graph_.size(graph_.output());
  require_rows("x", x, x.rows, inputs);
  const Request request{.purpose = Purpose::Jacobian,
                        .rows = inference_rows(x.rows),
                        .threads = backend_.threads(),
                        .last = graph_.output()};
  const auto plan = lease(request);
  with_type(graph_.dtype, [&]<class T>() {
    std::vector<T> unit(outputs);
    Run run;
    run.sources = {&x};
    run.bind(Home::OutputGradient, unit.data());
    // The work is cut by output as well as by rows, since one batch alone may take long.
    for (Index output = 0; run.first < x.rows;) {
      run.end = lesser(x.rows, run.first + request.rows);
      {
        const std::shared_lock lock(mutex());
        const auto deadline = Clock::now() + kPollInterval;
        bind(run);
        run.segment = 0;
        plan.run(run);
        run.segment = 1;
        do {
          unit[output] = 1;
          run.bind(Home::InputGradient,
                   static_cast<T*>(jacobians) + (run.first * outputs + output) * inputs);
          plan.run(run);
          unit[output++] = 0;
        } while (output < outputs && Clock::now() < deadline);
      }
      if (output == outputs) {
        run.first = run.end;
        output = 0;
      }
      if (poll && run.first < x.rows) poll(0);
    }
  });
}

Request Network::request_for(Purpose purpose, const Dataset& data,
                             const Objective& objective) const {
  objective.validate(graph_);
  require_rows("x", data.x, data.x.rows, graph_.size(0));
  if (objective.needs_targets())
    require_rows("y", data.y, data.x.rows, objective.target_size(graph_));
  if (data.sample_weight.data) require_rows("sample_weight", data.sample_weight, data.x.rows, 1);
  const auto is_row = [&](Index row) { return row >= 0 && row < data.x.rows; };
  require(!data.order || std::all_of(data.order, data.order + data.visits, is_row),
          "the order names a row that x lacks");
  require(!objective.is_custom() || data.loss || purpose == Purpose::Check,
          "a custom objective needs a loss function");
  Request request{.purpose = purpose,
                  .rows = inference_rows(data.visits),
                  .threads = backend_.threads(),
                  .last = objective.output,
                  .sample_weights = data.sample_weight.data != nullptr,
                  .objective = objective};
  request.objective.class_weight.clear();
  request.objective.scale = 1;
  return request;
}

void Network::bind(Run& run, const Dataset& data, const Objective& objective, Scores& scores) {
  run.sources = {&data.x, &data.y, &data.sample_weight};
  run.order = data.order;
  run.objective = &objective;
  run.scores = &scores;
  if (objective.errors) scores.channels.resize(graph_.channels(objective.output));
}

/// Runs as many batches as the deadline allows, or one if the loss is the caller's.
Index Network::advance(const PlanCache::Lease& plan, const Request& request, const Dataset& data,
                       Run& run) {
  bind(run);
  if (!request.objective.is_custom()) return plan.run(run);

  run.end = lesser(run.end, run.first + request.rows);
  const Index rows = run.end - run.first;
  const Index bytes = rows * graph_.size(request.last) * size_of(graph_.dtype);
  const auto output = std::make_unique_for_overwrite<std::byte[]>(2 * bytes);
  run.bind(Home::Output, output.get());
  run.bind(Home::OutputGradient, output.get() + bytes);
  run.segment = 0;
  plan.run(run);

  struct Callback {
    const Network* outer;
    ~Callback() { calling_back = outer; }
  } const callback{std::exchange(calling_back, this)};
  const double loss = data.loss(output.get(), run.first, rows, output.get() + bytes);
  run.scores->loss_sum += loss * static_cast<double>(rows);
  run.scores->rows += rows;
  run.diverged = request.purpose == Purpose::Train && !std::isfinite(loss);
  run.segment = 1;
  return run.diverged ? 0 : plan.run(run);
}

void Network::check(const Dataset& data, const Objective& objective, const Poll& poll) {
  Request request = request_for(Purpose::Check, data, objective);
  request.integer_input = data.x.holds_integers();
  request.plain_input = !data.order && data.x.is_plain(graph_.dtype);
  request.plain_targets = !data.order && data.y.is_plain(graph_.dtype) &&
                          objective.target_scale.empty() && objective.target_offset.empty();
  const auto plan = lease(request);

  std::mutex fault_mutex;
  std::optional<std::tuple<Index, Source, double>> fault;
  Run run;
  Scores unused;
  bind(run, data, objective, unused);
  run.reject = [&](Source source, Index row, double value) {
    const std::scoped_lock lock(fault_mutex);
    if (!fault || std::tuple(row, source, value) < *fault) fault = {row, source, value};
  };
  Index done = 0;
  pass(run, data.visits, request.rows, poll, done, [&] {
    run.bind(Home::Input, data.x.data + run.first * data.x.row_stride);
    run.bind(Home::Target, data.y.data + run.first * data.y.row_stride);
    const Index batches = plan.run(run);
    if (!fault) return batches;
    const auto [row, source, value] = *fault;
    throw std::invalid_argument(explain(source, row, value, objective, graph_));
  });
}

void Network::evaluate(const Dataset& data, const Objective& objective, Scores& scores,
                       const Poll& poll) {
  const Request request = request_for(Purpose::Evaluate, data, objective);
  const auto plan = lease(request);
  Run run;
  bind(run, data, objective, scores);
  Index done = 0;
  pass(run, data.visits, request.rows, poll, done, [&] {
    const std::shared_lock lock(mutex());
    return advance(plan, request, data, run);
  });
}

double Network::gradients(const Dataset& data, const Objective& objective, int frozen,
                          const std::vector<void*>& gradients) {
  Request request = request_for(Purpose::Gradients, data, objective);
  require(data.visits > 0, "x has no rows");
  request.rows = data.visits;
  request.frozen = frozen;
  const auto plan = lease(request);
  Run run;
  Scores scores;
  bind(run, data, objective, scores);
  run.end = data.visits;

  const std::unique_lock lock(mutex());
  run.bind(Home::Gradients, state_.flat(Slot::Gradient));
  advance(plan, request, data, run);
  for (int i = 0; i < std::ssize(gradients); ++i) {
    if (gradients[i]) state_.read(Slot::Gradient, i, gradients[i]);
  }
  return scores.loss();
}

void Network::bind(Run& run, const UpdateRule& rule) {
  run.rule = &rule;
  if (rule.moments() > 0) run.moments[0] = state_.flat(Slot::FirstMoment);
  if (rule.moments() > 1) run.moments[1] = state_.flat(Slot::SecondMoment);
}

void Network::require_finite(const Run& run) const {
  if (!run.diverged) return;
  throw Diverged(join("training diverged in step ", state_.steps + 1,
                      ": the loss or an update is not finite. The weights are still finite; "
                      "lower the learning rate, scale the data or clip the gradient"));
}

void Network::train(const Dataset& data, const Objective& objective, const UpdateRule& rule,
                    std::span<const double> rates, Index batch_size, int frozen, Scores& scores,
                    const Poll& poll) {
  Request request = request_for(Purpose::Train, data, objective);
  require(batch_size > 0, "batch_size must be positive, got ", batch_size);
  const Index rest = data.visits % batch_size, steps = data.visits / batch_size + (rest > 0);
  require(rates.size() == 1 || std::ssize(rates) == steps, "expected 1 or ", steps,
          " learning rates, got ", rates.size());
  request.frozen = frozen;
  request.clips = rule.clips();
  Run run;
  bind(run, data, objective, scores);

  // A short last batch gets a plan of its own, so a step depends on nothing but its rows.
  Index done = 0;
  for (const auto& [rows, end] : {std::pair(batch_size, data.visits - rest), {rest, data.visits}}) {
    if (run.first == end) continue;
    request.rows = rows;
    const auto plan = lease(request);
    pass(run, end, rows, poll, done, [&] {
      const std::unique_lock lock(mutex());
      bind(run, rule);
      if (request.clips) run.bind(Home::Gradients, state_.flat(Slot::Gradient));
      run.rates = rates.size() == 1 ? rates : rates.subspan(done);
      ++state_.version;
      const Index batches = advance(plan, request, data, run);
      state_.steps += batches;
      state_.updates += batches;
      require_finite(run);
      return batches;
    });
  }
}

void Network::backward(const Dataset& data, const Objective& objective, int frozen,
                       Index rows_before, Scores& scores, void* flat_gradient) {
  Request request = request_for(Purpose::Train, data, objective);
  require(data.visits > 0, "x has no rows");
  request.rows = data.visits;
  request.frozen = frozen;
  request.defers_update = true;
  const auto plan = lease(request);
  Run run;
  bind(run, data, objective, scores);
  run.bind(Home::Gradients, flat_gradient);
  run.end = data.visits;
  run.rows_before = rows_before;

  const std::unique_lock lock(mutex());
  ++state_.version;  // running statistics move
  advance(plan, request, data, run);
  require_finite(run);
}

void Network::update(const UpdateRule& rule, double rate, int frozen, int last,
                     void* flat_gradient) {
  require(frozen >= 0 && last <= graph_.output(), "the network has no layers ", frozen, " to ",
          last);
  const auto plan = lease({.purpose = Purpose::Update,
                           .rows = 1,
                           .threads = backend_.threads(),
                           .last = last,
                           .frozen = frozen});
  Run run;
  run.bind(Home::Gradients, flat_gradient);
  run.end = 1;
  run.rates = {&rate, 1};

  const std::unique_lock lock(mutex());
  ++state_.version;
  bind(run);
  bind(run, rule);
  plan.run(run);
  require_finite(run);
  ++state_.steps;
  ++state_.updates;
}

std::string Network::describe_plan(Index batch_size, bool training, int threads) {
  require(batch_size > 0 && threads > 0, "batch_size and threads must be positive");
  Request request{.purpose = training ? Purpose::Train : Purpose::Predict,
                  .rows = training ? batch_size : inference_rows(batch_size),
                  .last = graph_.output(),
                  .plain_input = !training};
  request.objective.output = graph_.output();
  return backend_.plan(compile(graph_, state_.places(), request), threads)->describe();
}

}  // namespace fastnn
