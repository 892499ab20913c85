"""Sizes at which the engine changes what it does, with their neighbours."""

import math


def around(*edges):
    return sorted({edge + step for edge in edges for step in (-1, 0, 1)} - {0})


# A vector has 2 to 16 lanes, a tile up to 8 rows by 4 vectors, a weight panel up to 64 columns.
ROWS = [*range(1, 10), *around(12, 16, 24)]
COLUMNS = around(2, 4, 8, 12, 16, 24, 32, 48, 64, 80, 96, 128)
CHANNELS = around(2, 4, 8, 16, 24, 32, 48, 64)
# Long sums are cut every 256 terms, and again every 16384.
DEPTHS = around(2, 4, 8, 16, 32, 64, 256, 512)
LONG_DEPTHS = [*around(16384), 2 * 16384 + 257]
# A weight gradient is summed over shards of the batch.
BATCHES = [1, 2, 15, 16, 17, 33, 300, 1100]


def may_use_winograd(weight_shape, stride=1, dilation=1, groups=1, padding=0):
    """Whether a convolution may take the one algorithm that is not exact on small integers."""
    out, *kernel, channels = weight_shape
    steps = [math.prod(step) if isinstance(step, tuple) else step for step in (stride, dilation)]
    if len(kernel) == 1:
        kernel = [1, *kernel]
    fits = kernel in ([3, 3], [5, 5], [1, 3], [1, 5], [1, 7])
    return fits and steps == [1, 1] and groups == 1 and min(out, channels) >= 8
