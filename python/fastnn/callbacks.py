"""Code that runs between the epochs of a fit."""

from __future__ import annotations

import copy
import math
import os
from typing import TYPE_CHECKING

from .arguments import flag, non_negative, whole
from .arrays import Array
from .metrics import as_cost, check_monitor, monitored

if TYPE_CHECKING:
    from .history import History
    from .model import Model


class Callback:
    """Override any of the methods, and pass an instance in `fit(callbacks=[...])`."""

    def on_fit_begin(self, model: Model, history: History, epochs: int) -> None:
        """Before anything changes. `history` already has its keys, and fills as the fit runs."""

    def on_steps(self, done: int, total: int | None) -> None:
        """Now and then within an epoch, while the model is busy and must be left alone."""

    def on_epoch_end(self, model: Model, epoch: int, scores: dict[str, float]) -> bool | None:
        """After each epoch, counted from 0 in this fit. Return True to end the fit."""
        return None

    def on_fit_end(self, model: Model, history: History) -> None:
        """After the last epoch, also when an error or Ctrl-C ends the fit."""

    def for_member(self, index: int) -> Callback:
        """The callback for one member of an ensemble: by default a shallow copy."""
        return copy.copy(self)


class EarlyStopping(Callback):
    """Ends the fit after `patience` epochs in a row that improve by no more than `min_delta`.

    `monitor` defaults to "val_loss" when there is validation data, and to "loss" otherwise. With
    `restore_best` the model gets the weights of its best epoch back, however the fit ends.
    """

    def __init__(
        self,
        *,
        patience: int,
        monitor: str | None = None,
        min_delta: float = 0,
        restore_best: bool = True,
    ) -> None:
        self.patience = whole("patience", patience, 0)
        self.monitor = check_monitor(monitor)
        self.min_delta = non_negative("min_delta", min_delta)
        self.restore_best = flag("restore_best", restore_best)
        self.best_epoch = -1
        self._best = math.inf
        self._weights: dict[str, Array] = {}

    def on_fit_begin(self, model: Model, history: History, epochs: int) -> None:
        monitored(self.monitor, history)
        self.best_epoch, self._best, self._weights = -1, math.inf, {}

    def on_epoch_end(self, model: Model, epoch: int, scores: dict[str, float]) -> bool:
        name = monitored(self.monitor, scores)
        cost = as_cost(name, scores[name])
        if not cost < self._best - self.min_delta:
            return epoch - self.best_epoch >= self.patience
        self.best_epoch, self._best = epoch, cost
        if self.restore_best:
            self._weights = model.get_weights()
        return False

    def on_fit_end(self, model: Model, history: History) -> None:
        if self._weights:
            model.set_weights(self._weights)
            history.kept_epoch, self._weights = self.best_epoch, {}


class Checkpoint(Callback):
    """Saves the model after each epoch, or with `best_only` after each that is the best so far.

    The best is remembered from fit to fit. Member i of an ensemble saves to `name.i.suffix`.
    """

    def __init__(
        self, path: str | os.PathLike[str], *, best_only: bool = False, monitor: str | None = None
    ) -> None:
        self.path = os.fspath(path)
        self.best_only = flag("best_only", best_only)
        self.monitor = check_monitor(monitor)
        self._best: dict[tuple[str, str], float] = {}  # by path and score; members share the dict

    def on_fit_begin(self, model: Model, history: History, epochs: int) -> None:
        monitored(self.monitor, history)
        folder = os.path.dirname(os.path.realpath(self.path))
        if not os.path.isdir(folder) or os.path.isdir(self.path):
            raise ValueError(f"Checkpoint needs a file in an existing folder, got {self.path!r}")

    def on_epoch_end(self, model: Model, epoch: int, scores: dict[str, float]) -> None:
        name = monitored(self.monitor, scores)
        cost = as_cost(name, scores[name])
        is_best = cost < self._best.get((self.path, name), math.inf)
        if is_best or not self.best_only:
            model.save(self.path)
        if is_best:
            self._best[self.path, name] = cost

    def for_member(self, index: int) -> Callback:
        member = copy.copy(self)
        stem, suffix = os.path.splitext(self.path)
        member.path = f"{stem}.{index}{suffix}"
        return member
