#pragma once

#include "cuda/device.h"

namespace fastnn::cuda {

/// For a product that has outputs. `scratch` grows as needed.
void matmul(const Matmul& product, const Device& device, Buffer& scratch);

}  // namespace fastnn::cuda
