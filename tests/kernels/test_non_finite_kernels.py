"""NaN and infinity reach the results that the direct sum gives them to, and no others."""

from itertools import product

import numpy as np
import pytest
from convolution_checks import check_passes, draw_operands
from pooling_checks import every_pooling

from fastnn import ops
from reference import kernels
from reference.checks import assert_close, assert_exact, reals

every_poison = pytest.mark.parametrize("poison", [np.nan, np.inf])


def test_relu_passes_nan_on_at_every_position(rng, dtype):
    for position, nan in product(range(33), [np.nan, -np.nan]):
        x = reals(rng, 33, dtype)
        x[position] = nan
        assert_exact(ops.relu(x), kernels.relu(x), position)
        assert np.isnan(ops.relu_backward(x, np.ones_like(x))).nonzero()[0].tolist() == [position]


@every_pooling
@pytest.mark.parametrize(("kernel", "stride", "padding"), [(2, 2, 0), (3, 2, 1), (3, 1, 1)])
def test_pooling_passes_nan_on_at_every_position(rng, dtype, kind, kernel, stride, padding):
    x = reals(rng, (36, 6, 6, 33), dtype)
    for row in range(36):
        x[row, row // 6, row % 6, row % 33] = np.nan
    y = getattr(ops, kind + "2d")(x, kernel, stride, padding=padding)
    assert_close(y, getattr(kernels, kind)(x, kernel, stride, padding))


@every_poison
@pytest.mark.parametrize("sizes", [(1, 19, 35), (35, 19, 1), (3, 19, 5), (13, 300, 35)], ids=str)
def test_matmul(rng, dtype, poison, sizes):
    m, k, n = sizes
    for operand, corner, order in product(range(2), [0, -1], "CF"):
        operands = [np.asarray(reals(rng, shape, dtype), order=order) for shape in [(m, k), (k, n)]]
        operands[operand][corner, corner] = poison
        a, b = operands
        assert_close(ops.matmul(a, b), np.einsum("mk,kn->mn", kernels.wide(a), b), floor=1)


@every_poison
def test_zeros_do_not_hide_a_bad_weight(dtype, poison):
    weight = np.ones((20, 40), dtype)
    weight[3, 7] = poison
    for rows in [1, 9]:
        y = ops.dense(np.zeros((rows, 40), dtype), weight)
        assert_exact(np.isnan(y), np.tile(np.arange(20) == 3, (rows, 1)))


CONVOLUTIONS = pytest.mark.parametrize(
    ("shape", "channels", "kernel", "options"),
    [
        ((2, 10, 9, 64), 64, 3, {}),
        ((2, 10, 9, 9), 8, 5, {}),
        ((2, 21, 16), 17, 3, {}),
        ((2, 21, 8), 16, 5, {}),
        ((2, 21, 8), 16, 7, {}),
        ((2, 10, 9, 1), 6, 3, {}),
        ((2, 10, 9, 5), 1, 3, {}),
        ((3, 20, 18, 2), 2, 3, {}),
        ((3, 20, 18, 17), 1, 3, {}),
        ((3, 70, 122, 4), 2, 3, {}),
        ((2, 10, 9, 5), 18, 3, {"stride": 2}),
        ((2, 10, 9, 5), 7, 2, {"stride": 3, "dilation": 2}),
        ((2, 10, 9, 6), 6, 3, {"groups": 2}),
        ((2, 10, 9, 17), 17, 3, {"groups": 17}),
    ],
    ids=str,
)


@CONVOLUTIONS
@every_poison
@pytest.mark.parametrize(("operand", "padding"), [("x", "same"), ("x", "valid"), ("dy", "valid")])
def test_convolution(rng, dtype, poison, operand, padding, shape, channels, kernel, options):
    """One bad value: the first, the last, or one in the middle of an image.

    A bad `dy` goes without padding, since a direct sum may equally skip or multiply padded zeros.
    """
    options = {**options, "padding": padding}
    for place in [0, 0.5, 1]:
        operands = draw_operands(rng, dtype, shape, channels, kernel, reals, **options)
        index = tuple(int(place * (size - 1)) for size in operands[operand].shape)
        operands[operand][index] = poison
        check_passes(**operands, exact=False, **options)
