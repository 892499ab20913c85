#include "cuda/tile.h"

namespace fastnn::cuda {

void launch_double_tiles(const Cut& cut, const Product<double>& product, cudaStream_t stream) {
  launch_shape<FusedSums, SmallTile>(cut, product, stream);
}

}  // namespace fastnn::cuda
