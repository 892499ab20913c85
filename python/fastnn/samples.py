"""Inputs, targets and sample weights that have passed the gate together."""

from __future__ import annotations

from collections.abc import Callable
from typing import Any, NamedTuple

import numpy as np

from . import _native, arrays, devices
from .arrays import Array
from .engine import Engine
from .losses import CustomLoss, LossFunction
from .task import Task


class Samples(NamedTuple):
    x: Array
    y: Array
    weight: Array | None
    labels: bool  # y holds class numbers


class Reader:
    """Reads the data of one call. The first data frame fixes the columns, if the model has none."""

    def __init__(self, engine: Engine, loss: Any, metrics: Any = ()) -> None:
        self.engine = engine
        self.task = engine.task(loss, metrics)
        self.columns = engine.state.columns

    def read(self, x: Any, y: Any = None, weight: Any = None) -> Samples:
        """Check shapes and values, without changing the model. Arrays are copied only to a GPU."""
        engine, task = self.engine, self.task
        inputs = arrays.inputs(x, engine.input_shape, self.columns, gpu=engine.gpu)
        self.columns = self.columns or arrays.column_names(x)
        if y is None and engine.code is None:
            raise TypeError("y is missing: pass targets beside x, or a source of (x, y) batches")
        if y is not None and engine.code is not None:
            arrays.require_columns(y, self.columns, "y")
        targets = inputs if y is None else arrays.beside(inputs, y, "y", engine.gpu)
        if not len(inputs):
            return Samples(inputs, targets, None, False)
        if weight is not None:
            weight = _sample_weight(inputs, weight, engine.gpu)
        samples = Samples(inputs, targets, weight, task.holds_labels(targets))
        if isinstance(task.loss, CustomLoss):
            if weight is not None:
                raise ValueError("sample_weight cannot weigh a loss function that returns a mean")
            samples = samples._replace(y=devices.on_host(targets))
            arrays.require_finite(samples.y, "y")
        if engine.gpu:
            samples = _resident(samples, engine.gpu, not isinstance(task.loss, CustomLoss))
        engine.network.check(self.dataset(samples), task.plain[samples.labels])
        return samples

    def read_rows(self, x: Any, y: Any = None, weight: Any = None) -> Samples:
        samples = self.read(x, y, weight)
        if not len(samples.x):
            raise ValueError("x has no rows, expected at least one")
        return samples

    def dataset(self, samples: Samples, order: Array | None = None) -> _native.Dataset:
        x, y, weight, _ = samples
        task = self.task
        if not isinstance(task.loss, CustomLoss):
            return _native.Dataset(x, y, weight, order)
        loss = _serve(task, task.loss.function, y, order)
        return _native.Dataset(x, y if task.metrics else None, None, order, loss)


def _resident(samples: Samples, gpu: devices.Gpu, targets_too: bool) -> Samples:
    def resident(array: Array) -> Array:
        return gpu.resident(array, arrays.chunks(array, elements=2**20))

    x, y = resident(samples.x), samples.y
    if targets_too:
        y = x if y is samples.x else resident(y)
    return samples._replace(x=x, y=y)


def _sample_weight(x: Array, weight: Any, gpu: devices.Gpu | None) -> Array:
    array = devices.on_host(arrays.beside(x, weight, "sample_weight", gpu))
    if not arrays.fits(array, ()):
        raise ValueError(f"sample_weight has shape {array.shape}, expected ({len(x)},)")
    array = array.reshape(-1)
    arrays.require_finite(array, "sample_weight", non_negative=True)
    return array


def _serve(
    task: Task, function: LossFunction, y: Array, order: Array | None
) -> Callable[[Array, int], tuple[float, Array]]:
    """The user's loss as the native loop calls it.

    Targets like the output arrive in its shape and dtype, so that `output - target` is right.
    Others, such as class numbers, keep their shape, and integers stay integers.
    """
    like_output = arrays.fits(y, task.shape)

    def loss(output: Array, first: int) -> tuple[float, Array]:
        visits = slice(first, first + len(output))
        target = y[visits if order is None else order[visits]]
        if like_output:
            target = task.in_learnt_units(target)
        floating = like_output or y.dtype.kind == "f"
        result = function(output, target.astype(task.dtype if floating else np.int64, order="C"))
        if not isinstance(result, (tuple, list)) or len(result) != 2:
            raise TypeError(
                f"the loss function must return (mean, gradient), got {type(result).__name__}"
            )
        mean = arrays.as_array(result[0], "the loss function's mean")
        gradient = arrays.as_array(result[1], "the loss function's gradient")
        if mean.size != 1 or gradient.shape != output.shape:
            raise ValueError(
                f"the loss function must return one number and a gradient of shape {output.shape}"
                f", got shapes {mean.shape} and {gradient.shape}"
            )
        return float(mean.item()), gradient

    return loss
