"""Normalization, dropout and augmentation. All keep the shape."""

from __future__ import annotations

from ..arguments import fraction, per_axis, positive
from .base import Layer, PerAxis


class BatchNorm(Layer):
    """(x - mean) / sqrt(var + eps) * weight + bias, for each channel.

    Training takes mean and var from the batch and moves `running_mean` and `running_var` toward
    them by `momentum`. Prediction, a frozen layer and a batch with one value per channel use the
    running statistics.
    """

    eps: float
    momentum: float

    def __init__(self, *, eps: float = 1e-5, momentum: float = 0.1) -> None:
        self._set(eps=positive("eps", eps), momentum=fraction("momentum", momentum, allow_one=True))


class LayerNorm(Layer):
    """(x - mean) / sqrt(var + eps) * weight + bias, with mean and var along the last axis."""

    eps: float

    def __init__(self, *, eps: float = 1e-5) -> None:
        self._set(eps=positive("eps", eps))


class Dropout(Layer):
    """In training, zeroes each value with probability `rate` and divides the rest by 1 - rate."""

    rate: float

    def __init__(self, rate: float) -> None:
        self._set(rate=fraction("rate", rate))


class RandomFlip(Layer):
    """In training, mirrors each sample along its width with probability one half."""


class RandomShift(Layer):
    """In training, moves each sample by up to `max_shift` cells per axis, filling with zeros."""

    max_shift: PerAxis

    def __init__(self, max_shift: PerAxis) -> None:
        self._set(max_shift=per_axis("max_shift", max_shift, 0))
