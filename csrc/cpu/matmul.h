#pragma once

#include "core/backend.h"

namespace fastnn::cpu {

void matmul(const Matmul& product);

}  // namespace fastnn::cpu
