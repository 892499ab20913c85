"""The direct convolutions, which are exact on small integers."""

from itertools import product

import numpy as np
import pytest
from convolution_checks import check_convolution

from fastnn import ops
from reference import edges, kernels
from reference.checks import assert_exact, integers, reals

GEOMETRIES = pytest.mark.parametrize(
    ("sizes", "kernel", "options"),
    [
        ((4, 5), 1, {}),
        ((5, 6), 1, {"stride": 2}),
        ((4, 5), (2, 3), {"padding": "same"}),
        ((6, 7), 3, {"stride": 2, "padding": 1}),
        ((13,), 4, {"dilation": 2, "padding": "causal"}),
    ],
    ids=["pointwise", "strided-pointwise", "2x3", "strided", "causal"],
)


@GEOMETRIES
def test_channels_around_every_edge(rng, dtype, sizes, kernel, options):
    for channels, other in product([*edges.CHANNELS, 129], [4, 17]):
        check_convolution(rng, dtype, (2, *sizes, channels), other, kernel, **options)
        check_convolution(rng, dtype, (2, *sizes, other), channels, kernel, **options)


@pytest.mark.parametrize("kernel", [3, 5])
@pytest.mark.parametrize("channels", [(1, 1), (1, 6), (1, 32), (3, 20), (6, 16), (16, 1)], ids=str)
def test_few_channels_at_every_width(rng, dtype, channels, kernel):
    for width in [*range(1, 10), *edges.around(16, 32)]:
        shape = (2, 3, width, channels[0])
        check_convolution(rng, dtype, shape, channels[1], kernel, padding="same")


@pytest.mark.parametrize("stride", [1, 2, 3])
def test_series_of_every_length(rng, dtype, stride):
    for length in edges.COLUMNS:
        check_convolution(rng, dtype, (2, length, 3), 18, 4, stride=stride, padding="same")


@pytest.mark.parametrize(
    ("sizes", "kernel", "stride"), [((5, 7), 3, 1), ((6, 7), 5, 2), ((19,), 4, 1)], ids=str
)
def test_depthwise_around_every_edge(rng, dtype, sizes, kernel, stride):
    for channels in [*edges.CHANNELS, 129]:
        options = {"stride": stride, "padding": "same", "groups": channels}
        check_convolution(rng, dtype, (2, *sizes, channels), channels, kernel, **options)


@pytest.mark.parametrize("groups", [2, 5])
def test_groups_of_every_width(rng, dtype, groups):
    for inputs, outputs in product([1, 2, 8, 17], [1, 3, 8, 16, 33]):
        shape = (2, 4, 5, groups * inputs)
        check_convolution(rng, dtype, shape, groups * outputs, 3, padding=1, groups=groups)


@pytest.mark.parametrize("rows", [0, *edges.BATCHES])
def test_blocks_of_small_images(rng, dtype, rows):
    check_convolution(rng, dtype, (rows, 4, 3, 5), 17, 3, padding=1)
    check_convolution(rng, dtype, (rows, 4, 3, 9), 9, 3, stride=2, padding=1, groups=9)
    check_convolution(rng, dtype, (rows, 2, 2, 5), 7, 2)


def test_long_sums_in_each_pass(rng, dtype):
    for channels in [*edges.around(64, 256), *edges.around(4096)]:  # times four taps
        check_convolution(rng, dtype, (1, 3, 3, channels), 3, 2)
        check_convolution(rng, dtype, (1, 3, 3, 3), channels, 2)
    for length in [*edges.around(256), *edges.LONG_DEPTHS]:
        check_convolution(rng, dtype, (1, length, 2), 3, 2, padding="same")


@pytest.mark.parametrize(
    ("shape", "channels", "kernel", "options"),
    [
        ((1, 131, 97, 3), 17, 3, {"padding": 1}),
        ((1, 97, 131, 3), 20, 7, {"stride": 2, "padding": 3}),
        ((2, 67, 45, 18), 21, 3, {"stride": 2, "padding": "same"}),
        ((1, 61, 50, 12), 12, 3, {"dilation": 3, "padding": 3}),
        ((1, 2, 3001, 5), 18, 2, {"padding": 1}),
        ((1, 3001, 2, 5), 18, 2, {"padding": 1}),
        ((1, 20011, 6), 9, 9, {"stride": 2, "padding": "causal"}),
        ((1, 57, 55, 70), 35, 1, {}),
        ((1, 7, 7, 200), 300, 3, {"stride": 2, "padding": 1}),
        ((37, 28, 28, 1), 6, 5, {"padding": 2}),
        ((37, 14, 14, 16), 1, 4, {"padding": 1}),
        ((1, 71, 65, 25), 25, 3, {"padding": 1, "groups": 25}),
        ((19, 14, 15, 40), 40, 3, {"stride": 2, "padding": 1, "groups": 40}),
        ((5, 21, 22, 24), 36, 3, {"padding": 1, "groups": 3}),
    ],
    ids=str,
)
def test_bands_and_blocks_large_enough_for_threads(rng, dtype, shape, channels, kernel, options):
    check_convolution(rng, dtype, shape, channels, kernel, reals, **options)


def test_without_bias(rng, dtype):
    x, weight = integers(rng, (2, 5, 6, 3), dtype), integers(rng, (18, 2, 3, 3), dtype)
    assert_exact(ops.conv2d(x, weight), kernels.conv(x, weight))


def test_one_sided_padding():
    x = np.array([1, 2, 3, 4]).reshape(1, 4, 1)
    y = ops.conv1d(x, np.ones((1, 3, 1)), stride=2, padding=[(0, 1)])
    assert y.ravel().tolist() == [6, 7]


@pytest.mark.parametrize("channels", [1, 2, 3, 6, 8, 20])
def test_few_output_channels_on_many_pixels(rng, dtype, channels):
    """Neighbouring outputs then share a vector."""
    for shape, kernel, options in [
        ((3, 14, 24, 2), 5, {"padding": 2}),
        ((1, 40, 30, 17), (2, 3), {"padding": ((0, 1), (2, 0))}),
        ((5, 21, 33, 1), (3, 7), {"padding": (0, 2), "stride": 2, "dilation": (2, 1)}),
        ((4, 200, 2, 3), (4, 2), {}),
        ((4, 148, 3), 9, {}),
        ((9, 120, 2), 6, {"padding": "causal", "stride": 2}),
    ]:
        check_convolution(rng, dtype, shape, channels, kernel, **options)
