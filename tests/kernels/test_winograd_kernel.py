"""The shapes that Winograd's algorithm may serve. It rounds, so these tests have a tolerance."""

from itertools import product

import numpy as np
import pytest
from convolution_checks import check_convolution, check_passes, draw_operands

from fastnn import ops
from reference import edges
from reference.checks import assert_exact, reals

pytestmark = pytest.mark.cpu
every_kernel = pytest.mark.parametrize("kernel", [(3, 3), (5, 5), (3,), (5,), (7,)], ids=str)


def check(rng, dtype, sizes, kernel, inputs=8, outputs=9, rows=2, padding="same"):
    assert edges.may_use_winograd((outputs, *kernel, inputs))
    check_convolution(rng, dtype, (rows, *sizes, inputs), outputs, kernel, reals, padding=padding)


def odd_sizes(kernel):
    return (9, 7) if len(kernel) == 2 else (29,)


@every_kernel
def test_every_map_size(rng, dtype, kernel):
    maps = [(height, width) for height in (1, 2, 4, 7) for width in range(1, 10)]
    maps += [(size, 17 - size) for size in range(3, 15)]
    for sizes in maps if len(kernel) == 2 else [(length,) for length in range(1, 35)]:
        check(rng, dtype, sizes, kernel)


@every_kernel
def test_every_padding(rng, dtype, kernel):
    for before, after in product(range(kernel[0] + 1), repeat=2):
        padding = [(before, after), (after, before // 2)][: len(kernel)]
        check(rng, dtype, odd_sizes(kernel), kernel, padding=padding)


@every_kernel
def test_channels_around_every_edge(rng, dtype, kernel):
    for channels in [8, 9, *edges.around(16, 32, 64), 24, 48, 129, 257]:
        check(rng, dtype, odd_sizes(kernel), kernel, inputs=channels)
        check(rng, dtype, odd_sizes(kernel), kernel, outputs=channels)


@every_kernel
def test_blocks_of_small_images(rng, dtype, kernel):
    for rows in edges.BATCHES:
        check(rng, dtype, (5, 3)[: len(kernel)], kernel, rows=rows)


@pytest.mark.parametrize(
    ("rows", "sizes", "kernel", "inputs", "outputs"),
    [
        (1, (83, 61), (3, 3), 17, 20),
        (1, (45, 50), (5, 5), 9, 16),
        (1, (3, 1201), (3, 3), 8, 8),
        (17, (14, 14), (3, 3), 32, 64),
        (3, (8, 8), (3, 3), 260, 130),
        (1, (9001,), (3,), 16, 17),
        (9, (130,), (5,), 33, 64),
        (9, (255,), (7,), 8, 32),
    ],
    ids=str,
)
def test_bands_and_blocks_large_enough_for_threads(
    rng, dtype, rows, sizes, kernel, inputs, outputs
):
    check(rng, dtype, sizes, kernel, inputs, outputs, rows)


@every_kernel
def test_inputs_far_from_zero_mean(rng, dtype, kernel):
    """As after a ReLU. The transforms take differences, which cancel on such data."""
    operands = draw_operands(rng, dtype, (3, *odd_sizes(kernel), 64), 32, kernel, reals)
    operands["x"] = np.abs(operands["x"]) + 1
    check_passes(**operands, exact=False)


@pytest.mark.parametrize("taps", [3, 5, 7])
def test_a_causal_output_owes_nothing_to_later_inputs(rng, dtype, taps):
    """Not even its rounding, which a large value would make plain to see."""
    operands = draw_operands(rng, dtype, (8, 96, 64), 64, taps, reals, padding="causal")
    x, weight, dy = operands["x"], operands["weight"], operands["dy"]
    y = ops.conv1d(x, weight, padding="causal")
    x[:, 35:], dy[:, 35:] = 1e20, 0
    assert_exact(ops.conv1d(x, weight, padding="causal")[:, :35], y[:, :35])
    assert not ops.conv1d_backward(dy, x, weight, padding="causal")[0][:, 35:].any()
