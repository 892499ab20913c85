#include "cuda/tile.h"

namespace fastnn::cuda {

void launch_float_tiles(const Cut& cut, const Product<float>& product, cudaStream_t stream) {
  launch_tiles<FusedSums>(cut, product, stream);
}

}  // namespace fastnn::cuda
