from itertools import product

import numpy as np
import pytest
from pooling_checks import check_pooling, every_pooling

from fastnn import ops
from reference import edges
from reference.checks import assert_exact, reals


@every_pooling
@pytest.mark.parametrize(
    ("sizes", "window"),
    [((4, 5), (2, None, 0)), ((5, 6), (3, 2, 1)), ((9,), (2, None, 0))],
    ids=str,
)
def test_channels_around_every_edge(rng, dtype, kind, sizes, window):
    for channels in [*edges.CHANNELS, 129]:
        check_pooling(rng, dtype, kind, (2, *sizes, channels), *window)


@every_pooling
def test_few_channels_at_every_width(rng, dtype, kind):
    for width, channels in product([*range(2, 10), *edges.around(16, 32, 64)], [1, 3]):
        check_pooling(rng, dtype, kind, (2, 3, width, channels), 2)


@every_pooling
@pytest.mark.parametrize(
    ("shape", "window"),
    [
        ((0, 4, 4, 3), (2,)),
        ((1, 161, 150, 17), (2,)),
        ((1, 99, 101, 20), (3, 2, 1)),
        ((300, 7, 6, 24), (2,)),
        ((3, 9001, 9), (4, 3, "same")),
        ((2, 19, 18, 5), (17, 1)),  # more taps than one byte can number
    ],
    ids=str,
)
def test_large_batches_maps_and_windows(rng, dtype, kind, shape, window):
    check_pooling(rng, dtype, kind, shape, *window, draw=reals)


def test_padding_never_wins_a_maximum(dtype):
    for value in [-1.0, -np.inf]:
        x = np.full((1, 3, 3, 5), value, dtype)
        assert_exact(ops.max_pool2d(x, 3, 1, padding=1), x)
        dx = ops.max_pool2d_backward(np.ones_like(x), x, 3, 1, padding=1)
        assert_exact(dx.sum(axis=(0, 1, 2)), np.full(5, 9))
