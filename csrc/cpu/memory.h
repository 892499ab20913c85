#pragma once

#include "core/backend.h"

namespace fastnn::cpu {

/// Zeroed, and aligned to a cache line. Large buffers lie on huge pages where the system has them.
Buffer allocate(size_t bytes);

}  // namespace fastnn::cpu
