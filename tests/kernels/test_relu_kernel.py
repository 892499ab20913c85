import numpy as np
import pytest

from fastnn import ops
from reference import edges, kernels
from reference.checks import assert_exact, check_kernel, integers, reals


@pytest.mark.parametrize("sizes", [range(70), edges.around(128, 256), [1_000_003]], ids=str)
def test_relu_and_its_gradient(rng, dtype, sizes):
    def check(x, dy):
        check_kernel(
            lambda: [ops.relu(x), ops.relu_backward(dy, x)],
            [kernels.relu(x), kernels.relu_backward(dy, x)],
            dtype,
            exact=True,
            label=x.size,
        )

    for size in sizes:
        check(integers(rng, size, dtype), reals(rng, size, dtype))


def test_in_place_at_any_alignment_leaves_the_neighbours_alone(rng, dtype):
    for start in range(17):
        buffer = -1 - np.abs(reals(rng, 100, dtype))
        expected, part = buffer.copy(), buffer[start : 2 * start + 40]
        expected[start : 2 * start + 40] = 0
        ops.relu(part, out=part)
        assert_exact(buffer, expected)


def test_extreme_values(dtype):
    limits = np.finfo(dtype)
    positive = np.array([np.inf, limits.max, limits.tiny], dtype)
    assert_exact(ops.relu(positive), positive)
    assert_exact(ops.relu(-positive), np.zeros(3))
