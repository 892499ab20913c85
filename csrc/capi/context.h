// Inference with everything set aside beforehand: Network's passes, without its caches and locks.
#pragma once

#include <optional>

#include "capi/device.h"
#include "capi/operands.h"

namespace fastnn::capi {

/// A graph with its packed weights.
struct Model {
  Model(Graph graph, fastnn_device device, Backend& backend);

  void set(size_t parameter, const void* values);

  const Graph graph;
  const fastnn_device device;
  Backend& backend;
  const std::vector<Range> places;
  const Buffer weights;
  std::uint64_t version = 1;  // changes with the weights
};

/// The plans and the arena with which one thread at a time runs a model.
class Context {
 public:
  Context(std::shared_ptr<const Model> model, const fastnn_context_config& config);

  void predict(Index rows, const void* x, void* y);
  void jacobian(Index rows, const void* x, void* jacobians);

  /// Lasts for one call, and sends a GPU's work to the context's stream. It refuses a second
  /// caller, who would share the first one's scratch memory, and never waits.
  class Turn {
   public:
    explicit Turn(Context& context);
    Turn(const Turn&) = delete;
    Turn& operator=(const Turn&) = delete;
    ~Turn() { busy_.clear(std::memory_order_release); }

   private:
    std::atomic_flag& busy_;
    std::optional<OnDevice> on_gpu_;
  };

 private:
  /// Checks the arrays of a call, and points the run at `x`.
  void begin(const void* x, const Operand& output);

  std::shared_ptr<const Model> model_;
  fastnn_options options_;
  Index inputs_, outputs_, ldx_, ldy_, batch_;
  ArrayView x_;
  std::unique_ptr<Plan> predict_, jacobian_;
  Buffer arena_, unit_;  // the unit vector is in host memory on every device
  Run run_;
  std::atomic_flag busy_;
};

}  // namespace fastnn::capi
