"""Convolution and pooling. The options mean what they mean in the layers of the same names."""

from __future__ import annotations

from typing import Any

from ..arrays import Array
from ..layers import AvgPool1d, AvgPool2d, Conv1d, Conv2d, MaxPool1d, MaxPool2d
from ..layers.base import Padding, PerAxis
from .operands import Kernel, deliver, floats, kernel, require_shape

_OPTIONS = ("stride", "padding", "dilation", "groups", "precision")
_LAYOUTS = {1: "(n, length, channels)", 2: "(n, height, width, channels)"}


def _require_layout(x: Array, axes: int) -> None:
    if x.ndim != axes + 2:
        raise ValueError(f"x has shape {x.shape}, expected {_LAYOUTS[axes]}")


def _forward(found: Kernel, operands: list[Array], out: Array | None) -> Array:
    x, *parameters = operands
    shape = (len(x), *found.output_shape)
    return deliver(lambda y: found.operator.forward(x, parameters, y), shape, operands, out)


def _backward(found: Kernel, dy: Array, x: Array, weight: Array | None) -> list[Array]:
    require_shape("dy", dy, (len(x), *found.output_shape))
    return found.operator.backward(dy, x, weight)


def _convolution(kind: Any, x: Array, weight: Array, bias: bool, window: tuple[Any, ...]) -> Kernel:
    _require_layout(x, kind._axes)
    if weight.ndim == x.ndim:
        options = dict(zip(_OPTIONS, window, strict=True))
        sizes = weight.shape[1:-1]
        found = kernel(kind, x, channels=len(weight), kernel_size=sizes, bias=bias, **options)
        if weight.shape == found.parameter_shapes[0]:
            return found
    raise ValueError(
        f"x has shape {x.shape} and weight {weight.shape}, expected {_LAYOUTS[kind._axes]} and "
        "(out, *kernel, channels / groups). If channels come first, pass np.moveaxis(a, 1, -1)"
    )


def _convolve(kind: Any, x: Any, weight: Any, bias: Any, out: Any, *window: Any) -> Array:
    operands = floats(x=x, weight=weight) if bias is None else floats(x=x, weight=weight, bias=bias)
    found = _convolution(kind, operands[0], operands[1], bias is not None, window)
    if bias is not None:
        require_shape("bias", operands[2], found.parameter_shapes[1])
    return _forward(found, operands, out)


def _convolve_backward(
    kind: Any, dy: Any, x: Any, weight: Any, *window: Any
) -> tuple[Array, Array, Array]:
    dy, x, weight = floats(dy=dy, x=x, weight=weight)
    dx, dweight, dbias = _backward(_convolution(kind, x, weight, True, window), dy, x, weight)
    return dx, dweight, dbias


def _pooling(kind: Any, x: Array, size: Any, stride: Any, padding: Any) -> Kernel:
    _require_layout(x, kind._axes)
    return kernel(kind, x, kernel_size=size, stride=stride, padding=padding)


def _pool(kind: Any, x: Any, out: Any, *window: Any) -> Array:
    operands = floats(x=x)
    return _forward(_pooling(kind, operands[0], *window), operands, out)


def _pool_backward(kind: Any, dy: Any, x: Any, *window: Any) -> Array:
    dy, x = floats(dy=dy, x=x)
    return _backward(_pooling(kind, x, *window), dy, x, None)[0]


def conv1d(
    x: Any,
    weight: Any,
    bias: Any = None,
    *,
    stride: PerAxis = 1,
    padding: Padding = 0,
    dilation: PerAxis = 1,
    groups: int = 1,
    precision: str = "full",
    out: Array | None = None,
) -> Array:
    """(n, length, in) with a weight (out, kernel, in / groups) -> (n, length', out)."""
    return _convolve(Conv1d, x, weight, bias, out, stride, padding, dilation, groups, precision)


def conv1d_backward(
    dy: Any,
    x: Any,
    weight: Any,
    *,
    stride: PerAxis = 1,
    padding: Padding = 0,
    dilation: PerAxis = 1,
    groups: int = 1,
    precision: str = "full",
) -> tuple[Array, Array, Array]:
    """(dx, dweight, dbias) from the gradient `dy` of conv1d(x, weight, bias, ...)."""
    return _convolve_backward(Conv1d, dy, x, weight, stride, padding, dilation, groups, precision)


def conv2d(
    x: Any,
    weight: Any,
    bias: Any = None,
    *,
    stride: PerAxis = 1,
    padding: Padding = 0,
    dilation: PerAxis = 1,
    groups: int = 1,
    precision: str = "full",
    out: Array | None = None,
) -> Array:
    """(n, height, width, in) with a weight (out, kh, kw, in / groups) -> (n, h', w', out)."""
    return _convolve(Conv2d, x, weight, bias, out, stride, padding, dilation, groups, precision)


def conv2d_backward(
    dy: Any,
    x: Any,
    weight: Any,
    *,
    stride: PerAxis = 1,
    padding: Padding = 0,
    dilation: PerAxis = 1,
    groups: int = 1,
    precision: str = "full",
) -> tuple[Array, Array, Array]:
    """(dx, dweight, dbias) from the gradient `dy` of conv2d(x, weight, bias, ...)."""
    return _convolve_backward(Conv2d, dy, x, weight, stride, padding, dilation, groups, precision)


def max_pool1d(
    x: Any,
    kernel_size: PerAxis,
    stride: PerAxis | None = None,
    *,
    padding: Padding = 0,
    out: Array | None = None,
) -> Array:
    """The largest value of each window of x, which is (n, length, channels)."""
    return _pool(MaxPool1d, x, out, kernel_size, stride, padding)


def max_pool1d_backward(
    dy: Any, x: Any, kernel_size: PerAxis, stride: PerAxis | None = None, *, padding: Padding = 0
) -> Array:
    """dx from the gradient `dy` of max_pool1d(x, ...)."""
    return _pool_backward(MaxPool1d, dy, x, kernel_size, stride, padding)


def max_pool2d(
    x: Any,
    kernel_size: PerAxis,
    stride: PerAxis | None = None,
    *,
    padding: Padding = 0,
    out: Array | None = None,
) -> Array:
    """The largest value of each window of x, which is (n, height, width, channels)."""
    return _pool(MaxPool2d, x, out, kernel_size, stride, padding)


def max_pool2d_backward(
    dy: Any, x: Any, kernel_size: PerAxis, stride: PerAxis | None = None, *, padding: Padding = 0
) -> Array:
    """dx from the gradient `dy` of max_pool2d(x, ...)."""
    return _pool_backward(MaxPool2d, dy, x, kernel_size, stride, padding)


def avg_pool1d(
    x: Any,
    kernel_size: PerAxis,
    stride: PerAxis | None = None,
    *,
    padding: Padding = 0,
    out: Array | None = None,
) -> Array:
    """The mean of each window, padding included, of x, which is (n, length, channels)."""
    return _pool(AvgPool1d, x, out, kernel_size, stride, padding)


def avg_pool1d_backward(
    dy: Any, x: Any, kernel_size: PerAxis, stride: PerAxis | None = None, *, padding: Padding = 0
) -> Array:
    """dx from the gradient `dy` of avg_pool1d(x, ...)."""
    return _pool_backward(AvgPool1d, dy, x, kernel_size, stride, padding)


def avg_pool2d(
    x: Any,
    kernel_size: PerAxis,
    stride: PerAxis | None = None,
    *,
    padding: Padding = 0,
    out: Array | None = None,
) -> Array:
    """The mean of each window, padding included, of x, which is (n, height, width, channels)."""
    return _pool(AvgPool2d, x, out, kernel_size, stride, padding)


def avg_pool2d_backward(
    dy: Any, x: Any, kernel_size: PerAxis, stride: PerAxis | None = None, *, padding: Padding = 0
) -> Array:
    """dx from the gradient `dy` of avg_pool2d(x, ...)."""
    return _pool_backward(AvgPool2d, dy, x, kernel_size, stride, padding)
