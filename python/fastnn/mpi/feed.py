"""The shards of all ranks as one body of data."""

from __future__ import annotations

from collections.abc import Sequence
from functools import cached_property, partial
from typing import Any

import numpy as np

from .. import _native
from ..feeds import LocalFeed, StepReport
from ..task import Task
from ..weighting import ClassWeights, Tally
from .ranks import Exchange, Ranks


class SharedWeights(ClassWeights):
    """Class and sample weights come to mean one over all shards, not over each."""

    def __init__(self, ranks: Ranks, task: Task, given: Any) -> None:
        super().__init__(task, given)
        self._ranks = ranks

    def values(self, tally: Tally) -> list[float]:
        self._ranks.require_same("weights", {"class_weight": self._values if self.in_use else None})
        tally.pool(partial(self._ranks.gather, "sums of weights"))
        return super().values(tally)


class SharedFeed:
    """Step k trains on the k-th batches of all ranks that have one, joined in rank order."""

    def __init__(self, ranks: Ranks, shard: LocalFeed) -> None:
        self.reader = shard.reader
        self._ranks = ranks
        self._shard = shard

    @cached_property
    def _exchange(self) -> Exchange:
        engine = self.reader.engine
        return Exchange(self._ranks, engine.network.flat_size, engine.dtype)

    def steps(self, batch_size: int, *, needed: bool) -> int | None:
        counts = self._ranks.gather("steps", self._shard.steps(batch_size, needed=needed))
        return None if None in counts else max(filter(None, counts))

    def train(
        self,
        rule: _native.UpdateRule,
        rates: Sequence[float],
        batch_size: int,
        shuffle: bool,
        report: StepReport = None,
    ) -> _native.Scores:
        engine, ranks, exchange = self.reader.engine, self._ranks, self._exchange
        network, frozen, last = engine.network, engine.frozen_nodes, self.reader.task.output
        stream = engine.state.epochs * ranks.count + ranks.own
        batches = self._shard.batches(batch_size, stream if shuffle else None)
        batch, scores, step = next(batches, None), _native.Scores(), 0
        with exchange.epoch(batch.rows if batch else 0):
            while any(rows := exchange.rows()):
                if batch:
                    data, objective, _ = batch
                    before = sum(rows[: ranks.own])
                    network.backward(data, objective, frozen, before, scores, exchange.gradient)
                    exchange.gradient *= batch.rows / sum(rows)
                else:
                    exchange.gradient.fill(0)
                batch = next(batches, None)
                gradient = exchange.total(batch.rows if batch else 0)
                network.update(rule, rates[min(step, len(rates) - 1)], frozen, last, gradient)
                step += 1
                if report:
                    report(step)
        self._average_statistics(scores.rows)
        return self._pooled(scores)

    def evaluate(self) -> _native.Scores:
        return self._pooled(self._shard.evaluate())

    def _pooled(self, scores: _native.Scores) -> _native.Scores:
        total = _native.Scores()
        for part in self._ranks.gather("scores", scores):
            total.add(part)
        return total

    def _average_statistics(self, rows: int) -> None:
        """Running statistics are linear in the batches' own, so once an epoch is enough."""
        engine = self.reader.engine
        own = {
            p.name: engine.network.read("weights", index)
            for index, p in enumerate(engine.parameters)
            if not p.trainable and p.node >= engine.frozen_nodes
        }
        counts, parts = zip(*self._ranks.gather("statistics", (rows, own)), strict=True)
        engine.write({name: np.average([p[name] for p in parts], 0, counts) for name in own})
