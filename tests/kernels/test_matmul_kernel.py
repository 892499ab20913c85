from itertools import product

import numpy as np
import pytest

from fastnn import ops
from reference import edges, kernels
from reference.checks import assert_exact, check_kernel, integers, reals

# Each operand in C or Fortran order, which is to say plain or transposed.
every_transposition = pytest.mark.parametrize("orders", ["CC", "CF", "FC", "FF"])


def check_product(rng, dtype, orders, m, k, n, draw=integers):
    a = np.asarray(draw(rng, (m, k), dtype), order=orders[0])
    b = np.asarray(draw(rng, (k, n), dtype), order=orders[1])

    def multiply():
        return [ops.matmul(a, b, out=np.full((m, n), np.nan, dtype))]

    check_kernel(multiply, [kernels.wide(a) @ b], dtype, exact=draw is integers, label=(m, k, n))


@every_transposition
def test_every_tile_edge(rng, dtype, orders):
    for m, n in product(edges.ROWS, edges.COLUMNS):
        check_product(rng, dtype, orders, m, 19, n)


@every_transposition
def test_one_or_few_columns(rng, dtype, orders):
    for m, n in product(edges.COLUMNS, [1, 2, 3, 5]):
        check_product(rng, dtype, orders, m, 37, n)


@every_transposition
def test_every_cut_of_the_sum(rng, dtype, orders):
    for k, (m, n) in product(edges.DEPTHS, [(1, 1), (1, 70), (70, 1), (3, 18), (18, 3), (13, 67)]):
        check_product(rng, dtype, orders, m, k, n)
    for k, (m, n) in product(edges.LONG_DEPTHS, [(1, 1), (1, 9), (9, 1), (9, 17)]):
        check_product(rng, dtype, orders, m, k, n)


@every_transposition
@pytest.mark.parametrize(
    "sizes",
    [(1, 900, 1101), (1101, 900, 1), (3, 700, 801), (801, 700, 3), (257, 1, 515), (301, 515, 263)],
    ids=str,
)
def test_products_large_enough_for_threads(rng, dtype, orders, sizes):
    check_product(rng, dtype, orders, *sizes, draw=reals)


@pytest.mark.parametrize("sizes", [(1031, 70, 1027), (130, 2051, 129), (10, 20000, 18)], ids=str)
def test_products_of_many_blocks(rng, dtype, sizes):
    check_product(rng, dtype, "CC", *sizes, draw=reals)


@pytest.mark.parametrize("sizes", [(0, 5, 3), (5, 3, 0), (5, 0, 3), (1, 0, 1)], ids=str)
def test_empty_products(rng, dtype, sizes):
    check_product(rng, dtype, "CC", *sizes)


@pytest.mark.parametrize(
    "shapes",
    [
        [(7,), (7,)],
        [(7,), (7, 5)],
        [(5, 7), (7,)],
        [(9, 7), (7, 18)],
        [(7,), (3, 7, 5)],
        [(3, 5, 7), (7,)],
        [(3, 5, 7), (7, 18)],
        [(5, 7), (3, 7, 18)],
        [(3, 5, 7), (3, 7, 18)],
        [(2, 1, 5, 7), (3, 7, 4)],
        [(0, 5, 7), (7, 4)],
        [(101, 33, 20), (101, 20, 35)],
    ],
    ids=str,
)
def test_leading_axes_and_gradients(rng, dtype, shapes):
    a, b = (integers(rng, shape, dtype) for shape in shapes)
    dy = integers(rng, np.shape(a @ b), dtype)
    check_kernel(
        lambda: [ops.matmul(a, b), *ops.matmul_backward(dy, a, b)],
        [a @ b, *kernels.matmul_backward(dy, a, b)],
        dtype,
        exact=True,
    )


@pytest.mark.parametrize("rows", [1, 3, 21])
def test_operands_with_any_strides(rng, dtype, rows):
    def views(shape):
        whole = integers(rng, np.multiply(shape, 3), dtype)
        corner = whole[1 : shape[0] + 1, 2 : shape[1] + 2]
        repeats = [np.broadcast_to(part, shape) for part in (corner[:1], corner[:, :1])]
        return [corner, corner[::-1], corner[:, ::-1], whole[::3, ::3], *repeats]

    for a, b in product(views((rows, 35)), views((35, 19))):
        assert_exact(ops.matmul(a, b), a @ b, (a.strides, b.strides))


@every_transposition
@pytest.mark.parametrize("sizes", [(1, 19, 35), (35, 19, 1), (3, 19, 5), (13, 19, 35)], ids=str)
def test_nothing_outside_the_arrays_is_used_or_written(rng, dtype, orders, sizes):
    def among_nans(values, order):
        buffer = np.full(values.size + 128, np.nan, dtype)
        inner = buffer[63:-65].reshape(values.shape, order=order)
        inner[...] = values
        return inner

    m, k, n = sizes
    a = among_nans(integers(rng, (m, k), dtype), orders[0])
    b = among_nans(integers(rng, (k, n), dtype), orders[1])
    buffer = np.full(m * n + 128, 0.5, dtype)
    ops.matmul(a, b, out=buffer[63:-65].reshape(m, n))
    assert_exact(buffer, np.pad((a @ b).ravel(), (63, 65), constant_values=0.5))


def test_no_hidden_low_precision(dtype):
    a = np.full((64, 64), 1024.5, dtype)
    assert_exact(ops.matmul(a, np.eye(64, dtype=dtype)), a)
