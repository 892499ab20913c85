"""Class weights, and the factor that brings all weights to mean one over the data."""

from __future__ import annotations

import math
from collections.abc import Callable, Mapping
from typing import Any

import numpy as np

from . import arrays
from .arguments import choice, non_negative, whole
from .arrays import Array
from .losses import CrossEntropy
from .samples import Samples
from .task import Task

_MOST_MEAN = 1e20  # the kernels multiply by a weight and by the inverse of this mean in float32


class Tally:
    """Totals over the targets, chunk by chunk. A vector of class probabilities is one target."""

    def __init__(self, task: Task, by_class: bool) -> None:
        self._task = task
        self._by_class = by_class
        self._targets = 0  # those that are NaN too
        self._counts = np.zeros(task.classes if by_class else 1)
        self._mass = np.zeros_like(self._counts)  # the counts, under the sample weights

    def add(self, samples: Samples, rows: Array | None = None) -> None:
        _, y, weight, labels = samples
        task = self._task
        exclusive = isinstance(task.loss, CrossEntropy)
        per_row = math.prod(task.shape[:-1] if exclusive else task.shape)
        count = len(y if rows is None else rows)
        self._targets += count * per_row
        for part in arrays.chunks(y, count):
            chosen = part if rows is None else rows[part]
            values = arrays.precise(y[chosen]) if labels else task.in_learnt_units(y[chosen])
            weights = np.ones(len(values)) if weight is None else arrays.precise(weight[chosen])
            weights = np.repeat(weights, per_row)
            values = values.reshape(len(weights), -1)  # one target a row
            if task.loss.ignore_nan:
                present = ~np.isnan(values).any(axis=1)
                values, weights = values[present], weights[present]
            self._count(values, weights, labels)

    def _count(self, values: Array, weights: Array, labels: bool) -> None:
        if not self._by_class:
            self._mass += weights.sum()
        elif labels:
            classes = values[:, 0].astype(np.intp)
            self._counts += np.bincount(classes, minlength=len(self._counts))
            self._mass += np.bincount(classes, weights, len(self._counts))
        else:
            shares = np.hstack([1 - values, values]) if values.shape[1] == 1 else values
            self._counts += shares.sum(axis=0)
            self._mass += (shares * weights[:, None]).sum(axis=0)

    def pool(self, gather: Callable[[Any], list[Any]]) -> None:
        """Add the totals of other processes. `gather` lists what each of them passes to it."""
        parts = gather((self._targets, self._counts, self._mass))
        self._targets, self._counts, self._mass = (np.sum(p, 0) for p in zip(*parts, strict=True))

    def balanced(self) -> list[float]:
        """Weights under which all classes that occur count alike; the others get 1."""
        occurring = np.count_nonzero(self._counts)
        return [float(self._counts.sum() / (occurring * n)) if n else 1.0 for n in self._counts]

    def scale(self, class_weight: list[float]) -> float:
        total = float((self._mass * (class_weight or 1)).sum())
        if not 0 < total < math.inf:
            raise ValueError(
                f"the targets' weights sum to {total:g}, so they have no mean: at least one "
                "target must be present (not NaN) and have a sample and class weight above 0"
            )
        if not 1 / _MOST_MEAN < (mean := total / self._targets) < _MOST_MEAN:
            raise ValueError(
                f"the weights have a mean of {mean:g}, too far from 1 to compute with. Only "
                "their ratios count, so divide them by the largest"
            )
        return self._targets / total


class ClassWeights:
    """The `class_weight` argument. "balanced" follows the first tally, the training data's."""

    def __init__(self, task: Task, given: Any) -> None:
        self.in_use = given is not None
        self._values = _listed(task, given) if self.in_use else []

    def values(self, tally: Tally) -> list[float]:
        if self.in_use and not self._values:
            self._values = tally.balanced()
        return self._values


def _listed(task: Task, given: Any) -> list[float]:
    """One weight for each class; none yet for "balanced"."""
    classes = task.classes
    if not classes:
        raise ValueError(
            f"class_weight needs cross_entropy or binary_cross_entropy, and the loss is "
            f"{task.loss.name}; use sample_weight"
        )
    if isinstance(given, str):
        choice("class_weight, as a word,", given, ["balanced"])
        return []
    if isinstance(given, Mapping) or hasattr(given, "iloc"):  # a series is keyed by its index
        weights = [1.0] * classes
        for label, weight in given.items():
            number = int(label) if label in range(classes) else label  # 1.0 and True name class 1
            weights[whole("each class of class_weight", number, 0, classes - 1)] = weight
    else:
        array = arrays.as_array(given, "class_weight")
        if array.shape != (classes,):
            raise ValueError(f"class_weight has shape {array.shape}, expected ({classes},)")
        weights = arrays.precise(array).tolist()
    return [non_negative("each weight of class_weight", weight) for weight in weights]
