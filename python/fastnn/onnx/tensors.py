"""A file's computed values, as views of what the imported layers give.

ONNX convolves channels-first and fastnn channels-last. So reshaping and transposing change only
the view, and elements are moved when a layer needs another order than the one they have. That is
rare: a layer with weights along an axis takes its elements in any order, by reordering the weights.
"""

from __future__ import annotations

import math
from collections.abc import Iterable, Sequence
from dataclasses import dataclass, replace
from itertools import permutations
from typing import NamedTuple

import numpy as np

from ..arrays import Array, Shape
from ..layers import Layer, Permute
from .steps import Step


class Run(NamedTuple):
    """One loop of a walk over a sample as it is stored."""

    size: int
    stride: int


def _runs(shape: Shape) -> list[Run]:
    return [Run(size, math.prod(shape[axis + 1 :])) for axis, size in enumerate(shape)]


def _merged(runs: Iterable[Run]) -> tuple[Run, ...]:
    """The same walk in the fewest loops, so that equal walks compare equal."""
    merged: list[Run] = []
    for size, stride in runs:
        if merged and merged[-1].stride == size * stride:
            merged[-1] = Run(merged[-1].size * size, stride)
        elif size > 1:
            merged.append(Run(size, stride))
    return tuple(merged)


def _stored_order(runs: Sequence[Run]) -> list[int]:
    return sorted(range(len(runs)), key=lambda index: -runs[index].stride)


def _inverse(order: Sequence[int]) -> list[int]:
    return sorted(range(len(order)), key=order.__getitem__)


@dataclass(frozen=True)
class Tensor:
    """Its shape in the file is `batch + shape`. The methods count axes within `shape`."""

    step: Step
    batch: Shape  # (rows,), or () where a file for a single row leaves that axis out
    shape: Shape
    runs: tuple[Run, ...]  # visit the step's output in the file's order

    @classmethod
    def of(cls, step: Step, batch: Shape) -> Tensor:
        return cls(step, batch, step.shape, _merged(_runs(step.shape)))

    @property
    def full_shape(self) -> Shape:
        return self.batch + self.shape

    def axis(self, axis: int) -> int:
        """An axis as the file counts it, among those of a sample."""
        rank = len(self.full_shape)
        if not -rank <= axis < rank:
            raise ValueError(f"it names axis {axis} of a value with {rank} axes")
        if axis % rank < len(self.batch):
            raise ValueError(f"it acts along axis {axis}, which mixes the rows of a batch")
        return axis % rank - len(self.batch)

    def then(self, layer: Layer, **weights: Array) -> Tensor:
        """After a layer that keeps every element in its place."""
        return replace(self, step=self.step.then(layer, **weights))

    def reshape(self, shape: Sequence[int]) -> Tensor:
        return replace(self, shape=tuple(shape))

    def transpose(self, order: Sequence[int]) -> Tensor:
        x, axes = self._by_axis()
        runs = _merged(run for axis in order for run in axes[axis])
        return replace(x, shape=tuple(x.shape[axis] for axis in order), runs=runs)

    def channels_last(self) -> Tensor:
        return self.transpose([*range(1, len(self.shape)), 0])

    def channels_first(self) -> Tensor:
        return self.transpose([-1, *range(len(self.shape) - 1)])

    def stored(self) -> Step:
        """A step that gives just this array. A single number has shape (1,)."""
        step, shape = self.step, self.shape or (1,)
        if len(self.runs) <= 1:
            return step.reshaped(shape)
        axes = _runs(step.shape)
        for order in permutations(range(len(axes))):
            if _merged(axes[axis] for axis in order) == self.runs:
                return step.moved(Permute(order)).reshaped(shape)
        loops = _stored_order(self.runs)
        step = step.reshaped(tuple(self.runs[loop].size for loop in loops))
        return step.moved(Permute(_inverse(loops))).reshaped(shape)

    def stored_like(self, other: Tensor) -> Step:
        """A step that holds each element where `other`, of the same shape, has it."""
        loops = self.reshape([run.size for run in other.runs])
        return loops.transpose(_stored_order(other.runs)).reshape(other.step.shape).stored()

    def along(self, axes: Sequence[int]) -> tuple[Tensor, Array]:
        """The same value, with the elements along `axes` on the last axis of its step.

        Also gives their order there: the flat index along `axes` that each place holds.
        """
        x, runs = self._by_axis()
        others = [axis for axis in range(len(x.shape)) if axis not in axes]
        channels = math.prod(x.shape[axis] for axis in axes)
        if any(size * stride > channels for axis in axes for size, stride in runs[axis]):
            moved = Tensor.of(x.transpose([*others, *axes]).stored(), x.batch)
            x, runs = moved.transpose(_inverse([*others, *axes]))._by_axis()
        if x.step.shape[-1] != channels or not others:
            outer = [run for axis in others for run in runs[axis]]
            shape = (*(outer[loop].size for loop in _stored_order(outer)), channels)
            x = replace(x, step=x.step.reshaped(shape))
        inner = [run for axis in axes for run in runs[axis]]
        indices = np.arange(channels).reshape([run.size for run in inner])
        return x, indices.transpose(_stored_order(inner)).ravel()

    def with_last_axis(self, step: Step) -> Tensor:
        """After `along([last axis])`: the result of a step that gives that axis another size."""
        old, new = self.step.shape[-1], step.shape[-1]
        _, (*others, _) = self._by_axis()
        outer = [Run(size, stride // old * new) for axis in others for size, stride in axis]
        return Tensor(step, self.batch, (*self.shape[:-1], new), _merged([*outer, Run(new, 1)]))

    def with_only(self, axes: Sequence[int], step: Step) -> Tensor:
        """After `along(axes)`: the result of a step that reduces all other axes."""
        _, runs = self._by_axis()
        shape = tuple(self.shape[axis] for axis in axes)
        return Tensor(step, self.batch, shape, _merged(run for axis in axes for run in runs[axis]))

    def _by_axis(self) -> tuple[Tensor, list[list[Run]]]:
        """The value and the loops of each axis. It is stored anew if an axis cuts a loop oddly."""
        waiting = list(self.runs[::-1])
        axes: list[list[Run]] = []
        for left in self.shape:
            axes.append([])
            while left > 1:
                size, stride = waiting.pop()
                if size % left and left % size:
                    return Tensor.of(self.stored(), self.batch)._by_axis()
                taken = min(size, left)
                axes[-1].append(Run(taken, stride * size // taken))
                waiting += [Run(size // taken, stride)] * (taken < size)
                left //= taken
        return self, axes
