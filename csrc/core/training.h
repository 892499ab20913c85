// What training minimises, how it steps, and what it reports.
#pragma once

#include "core/formulas/optimizers.h"
#include "core/graph.h"

namespace fastnn {

struct Objective {
  std::string loss = "mse";
  int output = 0;       // the value that the loss sees
  bool labels = false;  // targets are class numbers
  double delta = 1, label_smoothing = 0;
  bool ignore_nan = false;
  std::vector<double> target_scale, target_offset;  // a Scaling
  bool accuracy = false, errors = false;            // the metrics to fill in
  // These two may change from run to run of one plan.
  std::vector<double> class_weight;
  double scale = 1;

  bool operator==(const Objective&) const = default;
  bool is_custom() const { return loss == "custom"; }
  bool is_cross_entropy() const { return loss == "cross_entropy"; }
  bool is_binary() const { return loss == "binary_cross_entropy"; }
  bool needs_targets() const { return !is_custom() || accuracy || errors; }
  Index target_size(const Graph& graph) const {
    return graph.size(output) / (labels ? graph.channels(output) : 1);
  }
  /// The position in formula::ElementLosses, or -1.
  int element_formula() const;
  void validate(const Graph& graph) const;
};

struct UpdateRule {
  std::string kind = "sgd";
  double momentum = 0, beta2 = 0.999, eps = 1e-8, weight_decay = 0;
  bool nesterov = false, decoupled = false;
  double clip_norm = 0, clip_value = 0;  // 0 for none
  // scikit-learn's variants: no decay in biases, and Adam's eps added before the bias correction.
  bool spares_biases = false, early_eps = false;

  bool clips() const { return clip_norm > 0 || clip_value > 0; }
  int moments() const { return kind == "adam" ? 2 : momentum != 0 ? 1 : 0; }
  /// The constants of update number `count`, from 1.
  formula::StepConstants constants(double rate, Index count) const;
};

/// Running totals over any number of passes.
struct Scores {
  struct Channel {
    double count = 0, absolute = 0, squared = 0;  // of the errors, in the targets' units
    double origin = 0, sum = 0, squares = 0;      // of the targets less the first one seen
  };

  Index rows = 0;
  double loss_sum = 0, correct = 0, judged = 0;
  std::vector<Channel> channels;

  /// Adds the totals of other rows.
  void add(const Scores& other);
  double loss() const { return loss_sum / static_cast<double>(rows); }
  double accuracy() const { return correct / judged; }
  double mae() const;
  double r2() const;
};

/// Training met a value that is not finite.
struct Diverged : std::runtime_error {
  using std::runtime_error::runtime_error;
};

}  // namespace fastnn
