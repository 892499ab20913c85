"""Layers that shrink or enlarge the spatial axes, channel by channel."""

from __future__ import annotations

from typing import Any, ClassVar

from ..arguments import per_axis
from .base import Layer, Padding, PerAxis, check_padding


class _Pool(Layer):
    _axes: ClassVar[int]
    kernel_size: PerAxis
    stride: PerAxis | None
    padding: Padding

    def __init__(
        self, kernel_size: PerAxis, stride: PerAxis | None = None, *, padding: Padding = 0
    ) -> None:
        self._set(
            kernel_size=per_axis("kernel_size", kernel_size),
            stride=None if stride is None else per_axis("stride", stride),
            padding=check_padding(padding, self._axes),
        )

    def _options(self) -> dict[str, Any]:
        return {**vars(self), "stride": self.kernel_size if self.stride is None else self.stride}


class MaxPool1d(_Pool):
    """The largest value of each window: (length, channels) -> (length', channels).

    length' = (length + before + after - kernel_size) // stride + 1; `stride` defaults to
    `kernel_size`.
    """

    _axes = 1


class MaxPool2d(_Pool):
    """`MaxPool1d` over two axes: (height, width, channels) -> (height', width', channels)."""

    _axes = 2


class AvgPool1d(_Pool):
    """The mean of each window, padding counted as zeros. Shapes are those of `MaxPool1d`."""

    _axes = 1


class AvgPool2d(_Pool):
    """`AvgPool1d` over two axes: (height, width, channels) -> (height', width', channels)."""

    _axes = 2


class GlobalAvgPool(Layer):
    """The mean over all spatial axes: (..., channels) -> (channels,)."""


class Upsample(Layer):
    """Repeats each cell `factor` times along each spatial axis (nearest neighbour)."""

    factor: PerAxis

    def __init__(self, factor: PerAxis) -> None:
        self._set(factor=per_axis("factor", factor))
