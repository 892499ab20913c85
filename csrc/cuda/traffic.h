// Brings a run's data to the device chunk by chunk, and its results back where the caller's memory
// is the host's. What lies on the device already is used in place.
#pragma once

#include "cuda/frame.h"
#include "cuda/mailbox.h"

namespace fastnn::cuda {

/// What all plans of a device share.
struct Context {
  explicit Context(const CudaOptions& options) : device(options), mailbox(device) {}

  Device device;
  Mailbox mailbox;
  Buffer scratch;  // of one call: results on their way to the host, or a product's partial sums
};

/// What one segment of a program touches outside the arena and the model.
struct Ports {
  std::vector<Tensor> tensors;  // one for each of the caller's homes
  std::vector<Source> sources;
  bool reads_steps = false;
};

class Traffic {
 public:
  Traffic(Context& context, const Program& program, const Ports& ports, const Run& run);

  /// The bytes that one batch moves between host and device.
  Index batch_bytes() const { return row_bytes_ * program_.rows; }
  /// Makes `visits` ready, and returns the bindings of their first batch.
  Bindings send(Range visits, Bindings bindings);
  /// Moves bindings on to the next batch.
  void advance(Bindings& bindings) const;
  /// Queues the copies of the results that the host wants. Returns whether there are any.
  bool fetch(Range visits, const Bindings& bindings) const;

 private:
  Index bytes_of(const Tensor& tensor, Index rows) const;
  std::byte* callers_memory(const Tensor& tensor, Index visit) const;
  bool is_staged(const Tensor& tensor) const { return staged_[static_cast<size_t>(tensor.home)]; }
  const ArrayView& array_of(Source source) const {
    return *run_.sources[static_cast<size_t>(source)];
  }
  size_t mail_bytes(Index visits) const;
  void post_steps(Range visits, Bindings& bindings);
  void post_feeds(Range visits, Chunk& chunk);

  Context& context_;
  const Program& program_;
  const Ports& ports_;
  const Run& run_;
  Index width_;  // of an element
  std::array<bool, kHomes> staged_{};
  std::array<bool, kSources> streamed_{};
  Index row_bytes_ = 0;
};

}  // namespace fastnn::cuda
