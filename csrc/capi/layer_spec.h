// One layer as the C API describes it, and as the core does.
#pragma once

#include "capi/status.h"
#include "core/operator.h"

namespace fastnn::capi {

struct LayerSpec {
  static LayerSpec dense(Index inputs, Index outputs, bool bias);
  static LayerSpec conv(const fastnn_conv_shape* shape, bool bias);
  static LayerSpec pool(const fastnn_pool_shape* shape);

  bool operator==(const LayerSpec& other) const;
  Node node() const;
  Shape input_shape() const;
  /// From this thread's cache, where it stays at least until the thread's next call.
  const Operator& cached_operator(Dtype dtype, Backend& backend) const;

  std::string_view kind;
  fastnn_conv_shape shape;  // a dense layer and a pool use part of it
  bool bias;
};

}  // namespace fastnn::capi
