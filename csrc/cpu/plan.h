#pragma once

#include "core/backend.h"

namespace fastnn::cpu {

std::unique_ptr<Plan> make_plan(Program program, int threads);

}  // namespace fastnn::cpu
