"""Runs both passes of a 1-D or 2-D pooling against the reference."""

import numpy as np
import pytest

from fastnn import ops
from reference import kernels
from reference.checks import check_kernel, integers

every_pooling = pytest.mark.parametrize("kind", ["max_pool", "avg_pool"])


def check_pooling(rng, dtype, kind, shape, kernel, stride=None, padding=0, draw=integers):
    """Small integers tie often, which tests who gets the gradient of a maximum."""
    shift = 4 if kind == "avg_pool" else 0  # a mean is rounded, so it must not cancel
    x = draw(rng, shape, dtype) + shift
    y = getattr(kernels, kind)(x, kernel, stride, padding)
    dy = draw(rng, y.shape, dtype) + shift
    dx = getattr(kernels, kind + "_backward")(dy, x, kernel, stride, padding)
    name = f"{kind}{x.ndim - 2}d"

    def compute():
        return [
            getattr(ops, name)(x, kernel, stride, padding=padding, out=np.full_like(dy, np.nan)),
            getattr(ops, name + "_backward")(dy, x, kernel, stride, padding=padding),
        ]

    exact = kind == "max_pool" and draw is integers
    check_kernel(compute, [y, dx], dtype, exact=exact, label=(shape, kernel, stride, padding))
