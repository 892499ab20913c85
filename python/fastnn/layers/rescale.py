"""The layer that changes units."""

from __future__ import annotations

from collections.abc import Iterator
from typing import Any, TypeAlias

import numpy as np

from ..arguments import flag
from ..arrays import Array, as_array, chunks, precise
from .base import Layer

PerChannel: TypeAlias = float | tuple[float, ...]


class Rescale(Layer):
    """x * scale + offset, with one number or one per channel, kept in float64.

    As the first layer it acts before values are narrowed to the model's dtype. As the last layer,
    `to_targets=True` says that it only returns to the targets' units: the loss is then computed
    before it, on targets taken through its inverse.
    """

    scale: PerChannel
    offset: PerChannel
    to_targets: bool

    def __init__(self, scale: Any, offset: Any = 0, *, to_targets: bool = False) -> None:
        self._set(
            scale=_per_channel("scale", scale),
            offset=_per_channel("offset", offset),
            to_targets=flag("to_targets", to_targets),
        )

    @classmethod
    def standardize(cls, x: Any) -> Rescale:
        """A first layer that gives each channel of `x` mean 0 and standard deviation 1.

        A constant channel is centred but not scaled. NaN entries are left out of the statistics.
        """
        mean, deviation = _channel_statistics(x, "x")
        return cls(1 / deviation, -mean / deviation)

    @classmethod
    def unstandardize(cls, y: Any) -> Rescale:
        """A last layer that lets the network learn standardized `y`, yet answer in y's units."""
        mean, deviation = _channel_statistics(y, "y")
        return cls(deviation, mean, to_targets=True)

    def _inverse(self) -> tuple[Array, Array]:
        """The scale and offset that undo this layer."""
        scale, offset = np.atleast_1d(self.scale), np.atleast_1d(self.offset)
        if not scale.all():
            raise ValueError("a Rescale with a scale of 0 cannot be undone")
        scale, offset = np.broadcast_arrays(scale, offset)
        return 1 / scale, -offset / scale

    def __repr__(self) -> str:
        def brief(values: PerChannel) -> str:
            return f"{values:.6g}" if isinstance(values, float) else f"<{len(values)} channels>"

        offset = f", offset={brief(self.offset)}" if self.offset else ""
        ending = ", to_targets=True" if self.to_targets else ""
        return f"Rescale({brief(self.scale)}{offset}{ending})"


def _per_channel(name: str, values: Any) -> PerChannel:
    array = as_array(values, name).astype(np.float64)
    if array.ndim > 1 or not array.size:
        raise ValueError(f"{name} must be a number or one per channel, got shape {array.shape}")
    if not np.isfinite(array).all():
        raise ValueError(f"{name} must be finite, got {array}")
    return float(array.item()) if array.size == 1 else tuple(array.tolist())


def _channel_statistics(data: Any, name: str) -> tuple[Array, Array]:
    """Mean and standard deviation (1 where constant) of each channel, in two chunked passes."""
    array = as_array(data, name)
    if not array.ndim or not array.size:
        raise ValueError(f"{name} must have rows to take statistics from, got shape {array.shape}")
    channels = array.shape[-1] if array.ndim > 1 else 1

    def parts() -> Iterator[Array]:
        return (precise(array[rows]).reshape(-1, channels) for rows in chunks(array))

    count, total = np.zeros(channels), np.zeros(channels)
    low, high = np.full(channels, np.inf), np.full(channels, -np.inf)
    with np.errstate(invalid="ignore"):  # infinities are reported below
        for part in parts():
            count += len(part) - np.isnan(part).sum(axis=0)
            total += np.nansum(part, axis=0)
            low, high = np.fmin(low, np.fmin.reduce(part)), np.fmax(high, np.fmax.reduce(part))
    if not (usable := np.isfinite(low) & np.isfinite(high)).all():
        raise ValueError(f"channel {np.argmin(usable)} of {name} holds an infinity or only NaN")

    constant = low == high  # the variance would be rounding noise, not zero
    mean = np.where(constant, low, total / count)
    span = np.where(constant, 1, high - low)  # dividing by it keeps the squares in range
    squares = sum(np.nansum(((part - mean) / span) ** 2, axis=0) for part in parts())
    return mean, np.where(constant, 1, span * np.sqrt(squares / count))
