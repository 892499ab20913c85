#pragma once

#include "cuda/traffic.h"

namespace fastnn::cuda {

std::unique_ptr<Plan> make_plan(Program program, Context& context);

}  // namespace fastnn::cuda
