from itertools import product

import numpy as np
import pytest

from fastnn import ops
from reference import edges, kernels
from reference.checks import assert_exact, check_kernel, integers, reals


def check_dense(rng, dtype, rows, inputs, units, draw=integers):
    leading = np.atleast_1d(rows).tolist()
    shapes = [(*leading, inputs), (units, inputs), (units,), (*leading, units)]
    x, weight, bias, dy = (draw(rng, shape, dtype) for shape in shapes)
    check_kernel(
        lambda: [ops.dense(x, weight, bias), *ops.dense_backward(dy, x, weight)],
        [kernels.dense(x, weight, bias), *kernels.dense_backward(dy, x, weight)],
        dtype,
        exact=draw is integers,
        label=(rows, inputs, units),
    )


@pytest.mark.parametrize("rows", [1, 11])
def test_widths_around_every_edge(rng, dtype, rows):
    for width, other in product(edges.COLUMNS, [1, 3, 17, 64]):
        check_dense(rng, dtype, rows, width, other)
        check_dense(rng, dtype, rows, other, width)


def test_rows_around_every_edge(rng, dtype):
    for rows, sizes in product({*edges.ROWS, *edges.BATCHES, *edges.DEPTHS}, [(5, 1), (21, 35)]):
        check_dense(rng, dtype, rows, *sizes)


@pytest.mark.parametrize("length", [*edges.around(256), *edges.LONG_DEPTHS])
def test_long_sums_in_each_pass(rng, dtype, length):
    check_dense(rng, dtype, 3, length, 5)
    check_dense(rng, dtype, 3, 5, length)
    check_dense(rng, dtype, length, 3, 5)


@pytest.mark.parametrize(
    "sizes",
    [(1, 1100, 700), (17, 515, 300), (300, 130, 70), (1100, 9, 67), (1100, 300, 2)],
    ids=str,
)
def test_layers_large_enough_for_threads(rng, dtype, sizes):
    check_dense(rng, dtype, *sizes, draw=reals)


@pytest.mark.parametrize("leading", [(0,), (3, 5), (2, 3, 4)], ids=str)
def test_leading_axes(rng, dtype, leading):
    check_dense(rng, dtype, leading, 7, 18)


def test_without_bias(rng, dtype):
    x, weight = integers(rng, (9, 7), dtype), integers(rng, (18, 7), dtype)
    assert_exact(ops.dense(x, weight), kernels.dense(x, weight))
