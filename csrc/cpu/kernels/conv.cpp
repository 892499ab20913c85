#include "cpu/kernels/conv.h"

namespace fastnn::cpu {

void add_direct(Builder& builder, const op::Conv& op) {
  const DirectConv conv(builder, op);
  builder.add(conv.needs(builder), [conv](const auto& task) { conv.run(task, {0, task.rows}); });
}

}  // namespace fastnn::cpu
