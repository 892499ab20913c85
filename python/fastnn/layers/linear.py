"""Layers with a weight and a bias."""

from __future__ import annotations

from typing import Any, ClassVar

from ..arguments import choice, flag, per_axis, whole
from .base import Layer, Padding, PerAxis, check_padding

_INITS = ("glorot_uniform", "glorot_normal", "he_uniform", "he_normal", "zeros")


class Linear(Layer):
    """`init` chooses the first weights: "glorot_uniform", "glorot_normal", "he_uniform",
    "he_normal" or "zeros". The bias starts at zero.
    """

    bias: bool
    init: str

    def _set_linear(self, bias: bool, init: str, **options: Any) -> None:
        self._set(**options, bias=flag("bias", bias), init=choice("init", init, _INITS))


class Dense(Linear):
    """y = W x + b on the last axis: (..., in) -> (..., units). The weight is (units, in)."""

    _advice = "The input size is inferred, and an activation is a layer: Dense(64), ReLU()."
    units: int

    def __init__(self, units: int, *, bias: bool = True, init: str = "glorot_uniform") -> None:
        self._set_linear(bias, init, units=whole("units", units))


class _Convolution(Linear):
    _advice = (
        "The input channels are inferred, and an activation is a layer: "
        "Conv2d(16, 3, stride=2), ReLU()."
    )
    _axes: ClassVar[int]
    channels: int
    kernel_size: PerAxis
    stride: PerAxis
    padding: Padding
    dilation: PerAxis
    groups: int

    def __init__(
        self,
        channels: int,
        kernel_size: PerAxis,
        *,
        stride: PerAxis = 1,
        padding: Padding = 0,
        dilation: PerAxis = 1,
        groups: int = 1,
        bias: bool = True,
        init: str = "glorot_uniform",
    ) -> None:
        self._set_linear(
            bias,
            init,
            channels=whole("channels", channels),
            kernel_size=per_axis("kernel_size", kernel_size),
            stride=per_axis("stride", stride),
            padding=check_padding(padding, self._axes),
            dilation=per_axis("dilation", dilation),
            groups=whole("groups", groups),
        )


class Conv1d(_Convolution):
    """y[t] = b + sum over k of W[:, k] x[t stride + k dilation - before].

    (length, in) -> (length', channels). The weight is (channels, kernel_size, in / groups).
    `padding` is an integer, a (before, after) pair, "valid", "same" or "causal".
    """

    _axes = 1


class Conv2d(_Convolution):
    """`Conv1d`'s sum over two axes: (height, width, in) -> (height', width', channels).

    size' = (size + before + after - dilation (kernel_size - 1) - 1) // stride + 1. The weight is
    (channels, kernel height, kernel width, in / groups). `padding` is an integer, an integer or
    a (before, after) pair for each axis, "valid", or "same": ceil(size / stride), odd cell last.
    """

    _axes = 2


class _TransposedConvolution(_Convolution):
    output_padding: PerAxis

    def __init__(
        self,
        channels: int,
        kernel_size: PerAxis,
        *,
        stride: PerAxis = 1,
        padding: Padding = 0,
        output_padding: PerAxis = 0,
        dilation: PerAxis = 1,
        groups: int = 1,
        bias: bool = True,
        init: str = "glorot_uniform",
    ) -> None:
        window = {"stride": stride, "padding": padding, "dilation": dilation}
        shared: dict[str, Any] = {**window, "groups": groups, "bias": bias, "init": init}
        super().__init__(channels, kernel_size, **shared)
        self._set(output_padding=per_axis("output_padding", output_padding, 0))


class ConvTranspose1d(_TransposedConvolution):
    """The input gradient of a `Conv1d`, plus a bias: (length, in) -> (length', channels).

    length' = (length - 1) stride - before - after + dilation (kernel_size - 1) + output_padding
    + 1, or length x stride with "same". The weight is (in, kernel_size, channels / groups).
    """

    _axes = 1


class ConvTranspose2d(_TransposedConvolution):
    """`ConvTranspose1d` over two axes: (height, width, in) -> (height', width', channels).

    The weight is (in, kernel height, kernel width, channels / groups).
    """

    _axes = 2
