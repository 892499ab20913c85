#include "cuda/kernels/gather.h"
#include "cuda/kernels/lower.h"

namespace fastnn::cuda {
namespace {

Factors factors_of(Builder& builder, const Scaling& scaling) {
  const auto& [scale, offset] = scaling;
  const size_t channels = std::max(scale.size(), offset.size());
  std::vector<double> pairs;
  for (size_t i = 0; i < channels; ++i) {
    pairs.push_back(scale.empty() ? 1 : scale[i % scale.size()]);
    // Adding -0 changes nothing, not even a zero's sign.
    pairs.push_back(offset.empty() ? -0.0 : offset[i % offset.size()]);
  }
  return {builder.constants(pairs), static_cast<Index>(channels)};
}

}  // namespace

void lower(Builder& builder, const op::Gather& op) {
  const Factors factors = factors_of(builder, op.scaling);
  const int size = builder.size(op.y);
  builder.add_rows("gather", {op.y}, size, [=]<class T>(const Frame<T>& f) {
    return Gather<T>{f.chunk->feeds + static_cast<int>(op.source), f.step, factors, f[op.y], size};
  });
}

void lower(Builder& builder, const op::Rescale& op) {
  const Factors factors = factors_of(builder, op.scaling);
  const int size = builder.size(op.y);
  builder.add_rows("rescale", {op.x, op.y}, size, [=]<class T>(const Frame<T>& f) {
    return Rescale<T>{factors, f[op.x], f[op.y], size};
  });
}

void lower(Builder& builder, const op::Check& op) {
  const int size = builder.size(op.x), rows = builder.rows();
  builder.add_rows("check", {op.x}, size, [=]<class T>(const Frame<T>& f) {
    return Check<T>{op,   f[op.x], size,
                    rows, f.step,  f.totals->faults + static_cast<int>(op.source)};
  });
}

}  // namespace fastnn::cuda
