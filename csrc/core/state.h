// What a network learns: packed weights, and the optimizer's moments in the same layout.
#pragma once

#include <shared_mutex>

#include "core/backend.h"
#include "core/fork.h"

namespace fastnn {

enum class Slot : std::uint8_t { Weights, FirstMoment, SecondMoment, Gradient };

class State {
 public:
  /// All weights start as zeros.
  State(const Graph& graph, Backend& backend);
  /// Gives each parameter the start that its layer asks for.
  void draw_weights(std::uint64_t seed);

  const std::vector<Range>& places() const { return places_; }
  /// Readers share it; whoever changes a slot holds it alone. Callers of the rest must hold it.
  std::shared_mutex& mutex() { return mutex_.get(); }

  /// A slot's flat buffer. All but the weights start as zeros on first use.
  std::byte* flat(Slot slot);
  void read(Slot slot, int parameter, void* values) const;
  void write(Slot slot, int parameter, const void* values);
  void reset_moments();

  std::uint64_t version = 1;  // changes with the weights
  std::atomic<Index> steps = 0, updates = 0;

 private:
  const Graph& graph_;
  Backend& backend_;
  std::vector<Range> places_;
  std::array<Buffer, 4> slots_;
  PerProcess<std::shared_mutex> mutex_;
};

}  // namespace fastnn
