"""Layers that rearrange values or join branches."""

from __future__ import annotations

from collections.abc import Sequence
from typing import Any

from ..arguments import wholes
from .base import Layer, layer_tuple


class Flatten(Layer):
    """All axes of a sample as one, in C order: (height, width, channels) -> (their product,)."""


class Reshape(Layer):
    """Gives a sample this shape, in C order. One entry may be -1."""

    _advice = "The shape is one tuple, without the batch axis: Reshape((7, 7, 32))."
    shape: tuple[int, ...]

    def __init__(self, shape: int | Sequence[int]) -> None:
        self._set(shape=wholes("shape", shape, -1))


class Permute(Layer):
    """np.transpose(sample, axes). A sample's axes count from 0, without the batch axis."""

    _advice = "The axes are one tuple, counted from 0 without the batch axis: Permute((1, 0))."
    axes: tuple[int, ...]

    def __init__(self, axes: Sequence[int]) -> None:
        self._set(axes=wholes("axes", axes, 0))


class Residual(Layer):
    """layers(x) + shortcut(x). An empty shortcut is x itself; both sides must have one shape."""

    layers: tuple[Layer, ...]
    shortcut: tuple[Layer, ...]

    def __init__(self, *layers: Layer, shortcut: Layer | Sequence[Layer] = ()) -> None:
        if not layers:
            raise ValueError("it needs at least one layer")
        self._set(layers=layer_tuple("layers", layers), shortcut=layer_tuple("shortcut", shortcut))

    def _options(self) -> dict[str, Any]:
        return {}  # the branches are nodes of their own
