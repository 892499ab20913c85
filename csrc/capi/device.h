// From the caller's options to a backend.
#pragma once

#include "capi/status.h"
#include "core/backend.h"

namespace fastnn::capi {

/// While it lives, what this thread asks of `backend` follows the options.
class OnDevice {
 public:
  explicit OnDevice(const fastnn_options& options);
  explicit OnDevice(const fastnn_options* options) : OnDevice(or_defaults(options)) {}
  OnDevice(const OnDevice&) = delete;
  OnDevice& operator=(const OnDevice&) = delete;
  ~OnDevice();

  Backend& backend;

 private:
  int outer_limit_;
  void* outer_stream_;
};

}  // namespace fastnn::capi
