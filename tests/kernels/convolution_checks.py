"""Runs all three passes of a 1-D or 2-D convolution against the reference."""

import numpy as np

from fastnn import ops
from reference import edges, kernels
from reference.checks import check_kernel, integers


def draw_operands(rng, dtype, shape, channels, kernel, draw=integers, groups=1, **geometry):
    """x of the given `shape`, weight, bias and dy."""
    windows = kernels.Windows(shape[1:-1], kernel, **geometry)
    shapes = {
        "x": shape,
        "weight": (channels, *windows.kernel, shape[-1] // groups),
        "bias": (channels,),
        "dy": (shape[0], *windows.output_sizes, channels),
    }
    return {name: draw(rng, shape, dtype) for name, shape in shapes.items()}


def check_passes(x, weight, bias, dy, *, exact, **options):
    name = f"conv{x.ndim - 2}d"

    def compute():
        y = getattr(ops, name)(x, weight, bias, out=np.full_like(dy, np.nan), **options)
        return [y, *getattr(ops, name + "_backward")(dy, x, weight, **options)]

    with np.errstate(invalid="ignore"):
        y = kernels.conv(x, weight, bias, **options)
        gradients = kernels.conv_backward(dy, x, weight, **options)
    label = f"x {x.shape}, weight {weight.shape}, {options}"
    check_kernel(compute, [y, *gradients], x.dtype, exact=exact, label=label)


def check_convolution(rng, dtype, shape, channels, kernel, draw=integers, **options):
    operands = draw_operands(rng, dtype, shape, channels, kernel, draw, **options)
    exact = draw is integers and not edges.may_use_winograd(operands["weight"].shape, **options)
    check_passes(**operands, exact=exact, **options)
