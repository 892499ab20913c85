#include "cuda/tile.h"

namespace fastnn::cuda {

void launch_tf32_tiles(const Cut& cut, const Product<float>& product, cudaStream_t stream) {
  launch_tiles<TensorSums>(cut, product, stream);
}

}  // namespace fastnn::cuda
