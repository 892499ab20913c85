#include "core/state.h"

#include <cmath>
#include <cstring>
#include <numbers>

#include "core/plan_cache.h"

namespace fastnn {
namespace {

double draw(const Start& start, Key key) {
  if (!start.normal) return start.mean + start.deviation * std::sqrt(12) * (key.uniform() - 0.5);
  const double radius = std::sqrt(-2 * std::log1p(-key.at(0).uniform()));
  return start.mean + start.deviation * radius * std::cos(2 * std::numbers::pi * key.uniform());
}

}  // namespace

State::State(const Graph& graph, Backend& backend)
    : graph_(graph), backend_(backend), places_(place_parameters(graph, backend)) {
  flat(Slot::Weights);
}

void State::draw_weights(std::uint64_t seed) {
  for (int i = 0; i < std::ssize(graph_.parameters); ++i) {
    const Parameter& parameter = graph_.parameters[i];
    const Key key = Key(seed, Stream::Weights).at(i);
    with_type(graph_.dtype, [&]<class T>() {
      std::vector<T> values(parameter.matrices.size());
      for (size_t j = 0; j < values.size(); ++j) {
        values[j] = static_cast<T>(draw(parameter.start, key.at(j)));
      }
      write(Slot::Weights, i, values.data());
    });
  }
}

std::byte* State::flat(Slot slot) {
  Buffer& buffer = slots_[static_cast<size_t>(slot)];
  if (!buffer.data()) {
    buffer = backend_.allocate(places_.empty() ? 0 : places_.back().end * size_of(graph_.dtype));
  }
  return buffer.data();
}

void State::read(Slot slot, int parameter, void* values) const {
  const WeightShape shape = graph_.parameters.at(parameter).matrices;
  const Index width = size_of(graph_.dtype);
  if (const std::byte* flat = slots_[static_cast<size_t>(slot)].data()) {
    backend_.unpack(shape, graph_.dtype, flat + places_[parameter].begin * width, values);
  } else {
    std::memset(values, 0, shape.size() * width);
  }
}

void State::write(Slot slot, int parameter, const void* values) {
  const WeightShape shape = graph_.parameters.at(parameter).matrices;
  backend_.pack(shape, graph_.dtype, values,
                flat(slot) + places_[parameter].begin * size_of(graph_.dtype));
  ++version;
}

void State::reset_moments() {
  slots_[static_cast<size_t>(Slot::FirstMoment)] = {};
  slots_[static_cast<size_t>(Slot::SecondMoment)] = {};
  updates = 0;
}

}  // namespace fastnn
