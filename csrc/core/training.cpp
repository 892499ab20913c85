#include "core/training.h"

#include <cmath>

#include "core/formulas/losses.h"

namespace fastnn {

int Objective::element_formula() const {
  int found = -1;
  for (int i = 0; i < formula::ElementLosses::kCount; ++i) {
    formula::ElementLosses::visit(i, [&]<class Formula>(Formula) {
      if (loss == Formula::kName) found = i;
    });
  }
  return found;
}

void Objective::validate(const Graph& graph) const {
  require(is_custom() || is_cross_entropy() || element_formula() >= 0, "unknown loss ", loss);
  require(output >= 0 && output <= graph.output(), "the network has no value ", output);
  const Index channels = graph.channels(output);
  require(!labels || ((is_cross_entropy() || is_custom()) && !errors),
          "class labels serve only cross_entropy and accuracy");
  // Labels travel as floats.
  require(!labels || channels <= 1 << 24, "there are at most 2^24 classes");
  const Index classes = is_binary() ? 2 : is_cross_entropy() ? channels : 0;
  require(class_weight.empty() || std::ssize(class_weight) == classes, "class_weight has ",
          class_weight.size(), " entries for ", classes, " classes");
  for (const auto* values : {&target_scale, &target_offset}) {
    require(values->size() <= 1 || (!labels && std::ssize(*values) == channels),
            "the targets' scaling does not fit ", channels, " channels");
  }
}

formula::StepConstants UpdateRule::constants(double rate, Index count) const {
  formula::StepConstants c{
      .formula = momentum != 0 ? formula::Momentum::kPosition : formula::Sgd::kPosition,
      .rate = rate,
      .momentum = momentum,
      .beta2 = beta2,
      .eps = eps,
      .decay = decoupled ? 0 : weight_decay,
      .shrink = decoupled ? 1 - rate * weight_decay : 1,
      .nesterov = nesterov};
  c.bias_decay = spares_biases ? 0 : c.decay;
  if (kind == "adam") {
    c.formula = formula::Adam::kPosition;
    c.rate /= 1 - std::pow(momentum, count);
    c.second_correction = 1 / std::sqrt(1 - std::pow(beta2, count));
    if (early_eps) c.eps *= c.second_correction;
  }
  return c;
}

void Scores::add(const Scores& other) {
  rows += other.rows;
  loss_sum += other.loss_sum;
  correct += other.correct;
  judged += other.judged;
  channels.resize(greater(std::ssize(channels), std::ssize(other.channels)));
  for (size_t i = 0; i < other.channels.size(); ++i) {
    Channel& mine = channels[i];
    const Channel& theirs = other.channels[i];
    if (mine.count == 0) mine.origin = theirs.origin;
    const double shift = theirs.origin - mine.origin;
    mine.count += theirs.count;
    mine.absolute += theirs.absolute;
    mine.squared += theirs.squared;
    mine.sum += theirs.sum + theirs.count * shift;
    mine.squares += theirs.squares + shift * (2 * theirs.sum + theirs.count * shift);
  }
}

double Scores::mae() const {
  double absolute = 0, count = 0;
  for (const Channel& channel : channels) {
    absolute += channel.absolute;
    count += channel.count;
  }
  return absolute / count;
}

double Scores::r2() const {
  double total = 0, counted = 0;
  for (const Channel& channel : channels) {
    if (channel.count == 0) continue;
    const double spread = channel.squares - channel.sum * channel.sum / channel.count;
    // A constant target scores 1 if it is met exactly and else 0, as in scikit-learn.
    if (spread > 0 || !std::isfinite(channel.squared)) {
      total += 1 - channel.squared / spread;
    } else if (channel.squared == 0) {
      total += 1;
    }
    counted += 1;
  }
  return total / counted;
}

}  // namespace fastnn
