#include <algorithm>

#include "cuda/traffic.h"

namespace fastnn::cuda {
namespace {

bool is_result(const Tensor& tensor) {
  return tensor.home == Home::Output || tensor.home == Home::InputGradient ||
         tensor.home == Home::WeightGradient || tensor.home == Home::BiasGradient;
}

bool is_aligned(const ArrayView& array) {
  auto bits = static_cast<Index>(reinterpret_cast<std::uintptr_t>(array.data)) | array.row_stride;
  for (const Index stride : array.strides) bits |= stride;
  return bits % array.element_bytes == 0;
}

}  // namespace

Traffic::Traffic(Context& context, const Program& program, const Ports& ports, const Run& run)
    : context_(context),
      program_(program),
      ports_(ports),
      run_(run),
      width_(size_of(program.dtype)) {
  for (const Tensor& tensor : ports.tensors) {
    if (context.device.holds(callers_memory(tensor, run.first))) continue;
    staged_[static_cast<size_t>(tensor.home)] = true;
    if (tensor.stride > 0) row_bytes_ += bytes_of(tensor, 1);
  }
  for (const Source source : ports.sources) {
    const ArrayView& array = array_of(source);
    if (context.device.holds(array.data)) {
      require(is_aligned(array) && !array.swapped,
              "an array on the GPU must be aligned and in native byte order; pass a copy");
    } else {
      streamed_[static_cast<size_t>(source)] = true;
      row_bytes_ += array.row_size() * array.element_bytes;
    }
  }
  if (run.order) row_bytes_ += sizeof(Index);
}

/// Of a copy without gaps. A tensor without a stride is the same for all rows.
Index Traffic::bytes_of(const Tensor& tensor, Index rows) const {
  return (tensor.stride > 0 ? rows : 1) * tensor.size * width_;
}

std::byte* Traffic::callers_memory(const Tensor& tensor, Index visit) const {
  return run_.homes[static_cast<size_t>(tensor.home)] +
         (visit - run_.first) * tensor.stride * width_;
}

size_t Traffic::mail_bytes(Index visits) const {
  size_t bytes = 0;
  for (const Tensor& tensor : ports_.tensors) {
    if (is_staged(tensor) && !is_result(tensor))
      bytes += Mailbox::room_for(bytes_of(tensor, visits));
  }
  if (!ports_.reads_steps) return bytes;
  for (const Source source : ports_.sources) {
    const ArrayView& array = array_of(source);
    if (!streamed_[static_cast<size_t>(source)]) continue;
    bytes += Mailbox::room_for(visits * array.row_size() * array.element_bytes);
  }
  const size_t classes = run_.objective ? run_.objective->class_weight.size() : 0;
  return bytes + Mailbox::room_for(sizeof(Chunk)) +
         Mailbox::room_for(ceil_div(visits, program_.rows) * sizeof(Step)) +
         Mailbox::room_for(classes * sizeof(double)) +
         Mailbox::room_for(run_.order ? visits * sizeof(Index) : 0);
}

Bindings Traffic::send(Range visits, Bindings bindings) {
  size_t result_bytes = 0;
  for (const Tensor& tensor : ports_.tensors) {
    if (!is_staged(tensor) || !is_result(tensor)) continue;
    result_bytes += Mailbox::room_for(bytes_of(tensor, visits.size()));
  }
  std::byte* results = context_.device.reserve(context_.scratch, result_bytes);
  const size_t bytes = mail_bytes(visits.size());
  if (bytes > 0) context_.mailbox.open(bytes);
  if (ports_.reads_steps) post_steps(visits, bindings);

  for (const Tensor& tensor : ports_.tensors) {
    Bindings::Base& base = bindings.homes[static_cast<size_t>(tensor.home)];
    base = {callers_memory(tensor, visits.begin), is_staged(tensor)};
    if (!base.staged) continue;
    const Index size = bytes_of(tensor, visits.size()), row = bytes_of(tensor, 1);
    if (is_result(tensor)) {
      base.data = results;
      results += Mailbox::room_for(size);
      continue;
    }
    const auto parcel = context_.mailbox.add<std::byte>(size);
    for (Index i = 0; i * row < size; ++i) {
      std::copy_n(callers_memory(tensor, visits.begin + i), row, parcel.host + i * row);
    }
    base.data = parcel.device;
  }
  if (bytes > 0) context_.mailbox.send();
  return bindings;
}

/// The chunk and its steps come first, at the same addresses in every delivery.
void Traffic::post_steps(Range visits, Bindings& bindings) {
  const Index rows = program_.rows, count = ceil_div(visits.size(), rows);
  const auto parcel = context_.mailbox.add<Chunk>(1);
  const auto steps = context_.mailbox.add<Step>(count);
  bindings.chunk = parcel.device;
  bindings.step = steps.device;

  Chunk& chunk = *new (parcel.host) Chunk;
  post_feeds(visits, chunk);
  if (const Objective* objective = run_.objective) {
    const auto weights = context_.mailbox.add<double>(objective->class_weight.size());
    std::ranges::copy(objective->class_weight, weights.host);
    if (!objective->class_weight.empty()) chunk.class_weight = weights.device;
    chunk.loss_scale = objective->scale;
  }
  if (run_.rule) {
    chunk.clip_norm = run_.rule->clip_norm;
    chunk.clip_value = run_.rule->clip_value;
  }
  for (Index i = 0; i < count; ++i) {
    const Index number = (visits.begin - run_.first) / rows + i;
    Step& step = *new (steps.host + i) Step{
        narrow(number), narrow(i * rows), run_.key.at(run_.steps_before + number), {}};
    if (!run_.rule) continue;
    step.constants = run_.rule->constants(run_.rates[run_.rates.size() == 1 ? 0 : number],
                                          run_.updates_before + number + 1);
  }
}

void Traffic::post_feeds(Range visits, Chunk& chunk) {
  const auto order = context_.mailbox.add<Index>(run_.order ? visits.size() : 0);
  if (run_.order) std::copy_n(run_.order + visits.begin, visits.size(), order.host);
  for (const Source source : ports_.sources) {
    const ArrayView& array = array_of(source);
    Feed& feed = chunk.feeds[static_cast<size_t>(source)];
    if (streamed_[static_cast<size_t>(source)]) {
      const auto rows =
          context_.mailbox.add<std::byte>(visits.size() * array.row_size() * array.element_bytes);
      feed.array = collect_rows(array, run_.order, visits.begin, visits.size(), rows.host);
      feed.array.data = rows.device;
    } else if (run_.order) {
      feed = {array, order.device};
    } else {
      feed.array = array;
      feed.array.data += visits.begin * array.row_stride;
    }
  }
}

void Traffic::advance(Bindings& bindings) const {
  if (bindings.step) ++bindings.step;
  for (const Tensor& tensor : ports_.tensors) {
    const Index stride = is_staged(tensor) ? lesser(tensor.stride, tensor.size) : tensor.stride;
    bindings.homes[static_cast<size_t>(tensor.home)].data += program_.rows * stride * width_;
  }
}

bool Traffic::fetch(Range visits, const Bindings& bindings) const {
  bool any = false;
  for (const Tensor& tensor : ports_.tensors) {
    if (!is_staged(tensor) || !is_result(tensor)) continue;
    any = true;
    std::byte* const to = callers_memory(tensor, visits.begin);
    const std::byte* const from = bindings.homes[static_cast<size_t>(tensor.home)].data;
    if (tensor.stride <= tensor.size || visits.size() == 1) {
      context_.device.copy(to, from, bytes_of(tensor, visits.size()));
    } else {
      const Index row = bytes_of(tensor, 1);
      check(cudaMemcpy2DAsync(to, tensor.stride * width_, from, row, row, visits.size(),
                              cudaMemcpyDeviceToHost, context_.device.stream()));
    }
  }
  return any;
}

}  // namespace fastnn::cuda
