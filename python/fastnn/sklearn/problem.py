"""What a solver minimises: (the sum of weighted losses + alpha |coefs|^2 / 2) / the sum of weights.

The loss of a row is summed over its outputs, and the penalty leaves the intercepts out.
"""

from __future__ import annotations

from typing import Any, NamedTuple

import numpy as np
from scipy.sparse import issparse

from .. import _native
from ..arrays import Array
from ..losses import Loss
from ..samples import Reader
from .network import CHUNK, Network, Weights, dense_if_small


class Rows(NamedTuple):
    x: Any  # an array or a CSR matrix
    y: Array
    weight: Array | None

    def take(self, rows: Array) -> Rows:
        return Rows(self.x[rows], self.y[rows], None if self.weight is None else self.weight[rows])


class Criterion(NamedTuple):
    """A loss of scikit-learn's, in terms of one of fastnn's means."""

    loss: Loss
    scale: float = 1  # from that mean to the loss that is minimised
    shown: float = 1  # from there to the one that `loss_` reports
    offset: Array | None = None  # for each row, the terms without an output in them
    formula: str | None = None  # a native one that has no class, in place of `loss`


class Problem:
    def __init__(self, network: Network, criterion: Criterion, alpha: float, rows: Rows) -> None:
        self.network = network
        self.criterion = criterion
        self.alpha = alpha
        self.count = len(rows.y)
        self.weight = rows.weight
        self.engine = network.model._engine
        stored = None if criterion.formula else criterion.loss
        self.engine.state = self.engine.state._replace(loss=stored)
        self._reader = Reader(self.engine, criterion.loss)
        self._rows = rows = rows._replace(x=dense_if_small(rows.x))
        self._samples = None if issparse(rows.x) else self._reader.read(*rows)
        task = self._reader.task
        self._objective = task.objective(task.holds_labels(rows.y))
        self._objective.loss = criterion.formula or criterion.loss.name

    @property
    def most_rows(self) -> int:
        """How many rows a dataset should hold."""
        return self.count if self._samples else max(1, CHUNK // self._rows.x.shape[1])

    def dataset(self, rows: Array) -> _native.Dataset:
        if self._samples:
            return self._reader.dataset(self._samples, rows)
        x, y, weight = self._rows.take(rows)
        return self._reader.dataset(self._reader.read(x.toarray(), y, weight))

    def objective(self, scale: float) -> _native.Objective:
        """The mean over rows of the weighted loss, times `scale`."""
        self._objective.scale = self.criterion.scale * scale
        return self._objective

    def penalty(self, weights: Weights) -> float:
        # einsum, since BLAS would wake threads of its own, which then spin beside ours.
        return self.alpha / 2 * sum(float(np.einsum("ij,ij", c, c)) for c in weights.coefs)

    def offset(self, rows: Array | slice) -> float:
        """The weighted sum of the criterion's offsets."""
        if (offsets := self.criterion.offset) is None:
            return 0
        return float(np.sum(offsets[rows] * (1 if self.weight is None else self.weight[rows])))
