// The boundary: exceptions end here, as a status and a message.
#pragma once

#include "core/shape.h"
#include "fastnn.h"

namespace fastnn::capi {

/// An error whose status does not follow from a standard exception's type.
struct Failure : std::runtime_error {
  Failure(fastnn_status status, const std::string& message)
      : std::runtime_error(message), status(status) {}
  fastnn_status status;
};

/// Records the exception that is being handled as this thread's last error.
fastnn_status report(const char* function) noexcept;

template <class Body>
fastnn_status guarded(const char* function, const Body& body) noexcept {
  try {
    body();
    return FASTNN_OK;
  } catch (...) {
    return report(function);
  }
}

template <class T>
T& given(const char* name, T* pointer) {
  require(pointer != nullptr, name, " is NULL");
  return *pointer;
}

template <class Config>
Config or_defaults(const Config* config) {
  return config ? *config : Config{};
}

/// Hands the caller what `make` allocates, or NULL.
template <class Handle, class Make>
fastnn_status create(const char* function, Handle** result, const Make& make) noexcept {
  return guarded(function, [&] {
    given("the last argument", result) = nullptr;
    *result = make();
  });
}

}  // namespace fastnn::capi
