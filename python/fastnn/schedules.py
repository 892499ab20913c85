"""Learning-rate schedules. They count epochs; the model remembers how far it has come."""

from __future__ import annotations

import math
from collections.abc import Mapping
from typing import ClassVar, NamedTuple

from .arguments import fraction, non_negative, whole
from .description import Description
from .metrics import as_cost, check_monitor, monitored


class Position(NamedTuple):
    """How far a model is along its schedule. All but `epoch` serve `ReduceOnPlateau`."""

    epoch: int = 0
    reductions: int = 0
    best: float | None = None
    waited: int = 0


class Schedule(Description):
    """An equal schedule continues in the next `fit`, and a changed one starts anew."""

    _per_step: ClassVar[bool] = False
    lr: float

    def _rates(self, position: Position, steps: int) -> list[float]:
        """The rates of the coming epoch: one for all steps or, if `_per_step`, one for each."""
        raise NotImplementedError

    def _check_length(self, position: Position, epochs: int) -> None:
        """Raise if it ends before that many more epochs."""

    def _check_scores(self, names: list[str]) -> None:
        """Raise if it watches a score that is not among these."""

    def _advance(self, position: Position, scores: Mapping[str, float]) -> Position:
        return position._replace(epoch=position.epoch + 1)


class StepDecay(Schedule):
    """lr factor^(epoch // every)."""

    every: int
    factor: float

    def __init__(self, lr: float, *, every: int, factor: float = 0.1) -> None:
        self._set(
            lr=non_negative("lr", lr),
            every=whole("every", every),
            factor=fraction("factor", factor, allow_one=True),
        )

    def _rates(self, position: Position, steps: int) -> list[float]:
        return [self.lr * self.factor ** (position.epoch // self.every)]


class CosineDecay(Schedule):
    """A linear warm-up to `lr`, then half a cosine down to `final_lr`; it changes every step.

    With w steps of warm-up and T steps in all `epochs`, step t (from 0) has lr (t + 1) / w while
    t < w, and then final_lr + (lr - final_lr) (1 + cos(pi (t - w) / (T - w))) / 2.
    """

    _per_step = True
    epochs: int
    warmup_epochs: float
    final_lr: float

    def __init__(
        self, lr: float, *, epochs: int, warmup_epochs: float = 0, final_lr: float = 0
    ) -> None:
        self._set(
            lr=non_negative("lr", lr),
            epochs=whole("epochs", epochs),
            warmup_epochs=non_negative("warmup_epochs", warmup_epochs),
            final_lr=non_negative("final_lr", final_lr),
        )
        if warmup_epochs > epochs:
            raise ValueError(f"warmup_epochs must be at most epochs={epochs}, got {warmup_epochs}")

    def _rates(self, position: Position, steps: int) -> list[float]:
        warmup = round(self.warmup_epochs * steps)
        angle = math.pi / max(1, self.epochs * steps - warmup)
        half = (self.lr - self.final_lr) / 2
        return [
            self.lr * (step + 1) / warmup
            if step < warmup
            else self.final_lr + half * (1 + math.cos(angle * (step - warmup)))
            for step in range(position.epoch * steps, (position.epoch + 1) * steps)
        ]

    def _check_length(self, position: Position, epochs: int) -> None:
        if position.epoch + epochs > self.epochs:
            raise ValueError(
                f"{self!r} has {self.epochs - position.epoch} of its {self.epochs} epochs left, "
                f"too few for {epochs} more. Pass an optimizer with another schedule or rate"
            )


class ReduceOnPlateau(Schedule):
    """Multiplies the rate by `factor` after more than `patience` epochs without improvement.

    An improvement beats the best score by 1e-4 of its size. `monitor` names a key of the history;
    it defaults to "val_loss" when there is validation data, and to "loss" otherwise.
    """

    factor: float
    patience: int
    min_lr: float
    monitor: str | None

    def __init__(
        self,
        lr: float,
        *,
        factor: float = 0.1,
        patience: int = 10,
        min_lr: float = 0,
        monitor: str | None = None,
    ) -> None:
        self._set(
            lr=non_negative("lr", lr),
            factor=fraction("factor", factor),
            patience=whole("patience", patience, 0),
            min_lr=non_negative("min_lr", min_lr),
            monitor=check_monitor(monitor),
        )
        if min_lr > lr:
            raise ValueError(f"min_lr must be at most lr={lr}, got {min_lr}")

    def _rates(self, position: Position, steps: int) -> list[float]:
        return [max(self.lr * self.factor**position.reductions, self.min_lr)]

    def _check_scores(self, names: list[str]) -> None:
        monitored(self.monitor, names)

    def _advance(self, position: Position, scores: Mapping[str, float]) -> Position:
        epoch, reductions, best, waited = position
        name = monitored(self.monitor, scores)
        cost = as_cost(name, scores[name])
        if math.isfinite(cost) and (best is None or cost < best - 1e-4 * abs(best)):
            return Position(epoch + 1, reductions, cost, 0)
        if waited < self.patience:
            return Position(epoch + 1, reductions, best, waited + 1)
        return Position(epoch + 1, reductions + 1, best, 0)


SCHEDULES = (StepDecay, CosineDecay, ReduceOnPlateau)
