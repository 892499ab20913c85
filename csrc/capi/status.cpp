#include "capi/status.h"

#include <cstdio>

namespace fastnn::capi {
namespace {

// Of a fixed size, since running out of memory has to be reported too.
thread_local char last_error[1024];

}  // namespace

fastnn_status report(const char* function) noexcept {
  const auto record = [&](fastnn_status status, const char* message) {
    std::snprintf(last_error, sizeof last_error, "%s: %s", function, message);
    return status;
  };
  try {
    throw;
  } catch (const Failure& failure) {
    return record(failure.status, failure.what());
  } catch (const std::invalid_argument& error) {
    return record(FASTNN_INVALID_ARGUMENT, error.what());
  } catch (const std::bad_alloc&) {
    return record(FASTNN_OUT_OF_MEMORY, "there is not enough memory");
  } catch (const std::exception& error) {
    return record(FASTNN_FAILED, error.what());
  } catch (...) {
    return record(FASTNN_FAILED, "an unknown error");
  }
}

}  // namespace fastnn::capi

const char* fastnn_last_error() { return fastnn::capi::last_error; }

const char* fastnn_version() { return FASTNN_VERSION; }
