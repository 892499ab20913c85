"""A call's data, ready for the native loop: whole arrays, or a source of batches."""

from __future__ import annotations

from collections.abc import Callable, Iterable, Iterator, Mapping, Sequence
from contextlib import contextmanager
from typing import Any, NamedTuple, Protocol, TypeAlias

import numpy as np

from . import _native
from .arguments import fraction
from .arrays import Array, entries
from .samples import Reader, Samples
from .splitting import split_rows
from .weighting import ClassWeights, Tally

StepReport: TypeAlias = Callable[[int], None] | None


class Batch(NamedTuple):
    data: _native.Dataset
    objective: _native.Objective
    rows: int


class Feed(Protocol):
    """What a fit needs of its data."""

    reader: Reader

    def steps(self, batch_size: int, *, needed: bool) -> int | None:
        """Those of one pass. None if they are not known yet, and not `needed`."""

    def train(
        self,
        rule: _native.UpdateRule,
        rates: Sequence[float],
        batch_size: int,
        shuffle: bool,
        report: StepReport = None,
    ) -> _native.Scores: ...

    def evaluate(self) -> _native.Scores: ...


class ArrayFeed:
    """Some or all rows of checked arrays. A pass over them is one native call."""

    def __init__(
        self, reader: Reader, samples: Samples, weights: ClassWeights, rows: Array | None = None
    ) -> None:
        self.reader = reader
        self._samples = samples
        self._rows = rows
        self.count = len(samples.x if rows is None else rows)
        self.in_order = reader.dataset(samples, rows)
        task = reader.task
        self.objective = task.plain[samples.labels]
        if weights.in_use or samples.weight is not None or task.loss.ignore_nan:
            tally = Tally(task, weights.in_use)
            tally.add(samples, rows)
            values = weights.values(tally)
            self.objective = task.objective(samples.labels, values, tally.scale(values))

    def steps(self, batch_size: int, *, needed: bool) -> int | None:
        return -(-self.count // batch_size)

    def _order(self, stream: int | None) -> Array:
        """The rows, shuffled by that stream of random numbers if there is one."""
        seed, count = self.reader.engine.seed, self.count
        order = np.arange(count) if stream is None else _native.permutation(count, seed, stream)
        return order if self._rows is None else self._rows[order]

    def batches(self, batch_size: int, stream: int | None) -> Iterator[Batch]:
        order = self._order(stream)
        for first in range(0, self.count, batch_size):
            rows = order[first : first + batch_size]
            yield Batch(self.reader.dataset(self._samples, rows), self.objective, len(rows))

    def train(
        self,
        rule: _native.UpdateRule,
        rates: Sequence[float],
        batch_size: int,
        shuffle: bool,
        report: StepReport = None,
    ) -> _native.Scores:
        engine, data, scores = self.reader.engine, self.in_order, _native.Scores()
        if shuffle:
            data = self.reader.dataset(self._samples, self._order(engine.state.epochs))
        batch_size, frozen = min(batch_size, self.count), engine.frozen_nodes
        engine.network.train(data, self.objective, rule, rates, batch_size, frozen, scores, report)
        return scores

    def evaluate(self) -> _native.Scores:
        scores = _native.Scores()
        self.reader.engine.network.evaluate(self.in_order, self.objective, scores)
        return scores


class SourceFeed:
    """A re-iterable of batches, each checked as it comes and each one step.

    It is read an extra time only if the number of steps or the sum of the weights is needed.
    """

    def __init__(
        self, reader: Reader, source: Iterable[Any], weights: ClassWeights, name: str
    ) -> None:
        self.reader = reader
        self._source = source
        self._weights = weights
        self._name = name
        self._steps: int | None = None
        self._objectives = reader.task.plain
        self._weighted: bool | None = None  # as the first batch shows
        self._surveyed = False
        if weights.in_use or reader.task.loss.ignore_nan:
            self._survey()

    def require_repeatable(self) -> None:
        if isinstance(self._source, Iterator):
            raise TypeError(
                f"{self._name} is an iterator, which is used up after one pass. Pass a list of "
                "batches, or an object whose __iter__ starts anew"
            )

    def _read(self) -> Iterator[Samples]:
        steps = 0
        for index, batch in enumerate(entries(self._source)):
            with _located(f"batch {index} of {self._name}"):
                samples = self.reader.read(*_parts(batch))
            if not len(samples.x):
                continue
            weighted = samples.weight is not None
            if self._weighted not in (None, weighted):
                raise ValueError(f"{self._name} has sample weights in only some batches")
            self._weighted = weighted
            steps += 1
            yield samples
        if not steps:
            raise ValueError(f"{self._name} gave no rows; each pass over it must yield batches")
        self._steps = steps

    def _survey(self) -> None:
        self.require_repeatable()
        task = self.reader.task
        tally = Tally(task, self._weights.in_use)
        for samples in self._read():
            if task.loss.name != "custom":
                tally.add(samples)
        if self._weighted or self._weights.in_use or task.loss.ignore_nan:
            values = self._weights.values(tally)
            scale = tally.scale(values)
            self._objectives = {key: task.objective(key, values, scale) for key in task.plain}
        self._surveyed = True

    def batches(self, batch_size: int = 0, stream: int | None = None) -> Iterator[Batch]:
        """The source sets their size and order itself."""
        for samples in self._read():
            if self._weighted and not self._surveyed:
                break  # the first batch shows that the weights must be summed
            objective = self._objectives[samples.labels]
            yield Batch(self.reader.dataset(samples), objective, len(samples.x))
        else:
            return
        self._survey()
        yield from self.batches()

    def steps(self, batch_size: int, *, needed: bool) -> int | None:
        if needed and self._steps is None:
            self._survey()
        return self._steps

    def train(
        self,
        rule: _native.UpdateRule,
        rates: Sequence[float],
        batch_size: int,
        shuffle: bool,
        report: StepReport = None,
    ) -> _native.Scores:
        engine, scores = self.reader.engine, _native.Scores()
        for step, (data, objective, rows) in enumerate(self.batches()):
            rate = [rates[min(step, len(rates) - 1)]]
            engine.network.train(data, objective, rule, rate, rows, engine.frozen_nodes, scores)
            if report:
                report(step + 1)
        return scores

    def evaluate(self) -> _native.Scores:
        scores = _native.Scores()
        for data, objective, _ in self.batches():
            self.reader.engine.network.evaluate(data, objective, scores)
        return scores


LocalFeed: TypeAlias = ArrayFeed | SourceFeed


@contextmanager
def _located(place: str) -> Iterator[None]:
    try:
        yield
    except (TypeError, ValueError) as error:
        kind = TypeError if isinstance(error, TypeError) else ValueError
        raise kind(f"{place}: {error}") from None


def _parts(batch: Any) -> Sequence[Any]:
    if isinstance(batch, Mapping):
        raise TypeError("expected (x, y) or (x, y, sample_weight), got a dict; yield its arrays")
    if not isinstance(batch, (tuple, list)):
        return (batch,)
    if not 1 <= len(batch) <= 3:
        raise ValueError(f"expected (x, y) or (x, y, sample_weight), got {len(batch)} entries")
    return batch


def _depth(data: Any) -> int:
    """How many axes nested lists and arrays have, judging by their first entries."""
    if isinstance(data, (tuple, list)):
        return 1 + (_depth(data[0]) if data else 0)
    return getattr(data, "ndim", 0)


def is_source(x: Any, y: Any, sample_axes: int) -> bool:
    """Whether `x` is a source of batches rather than one array."""
    if y is not None or hasattr(x, "shape") or isinstance(x, (str, bytes, Mapping)):
        return False
    if isinstance(x, (tuple, list)):
        return _depth(x) > sample_axes + 1
    return isinstance(x, Iterable) or hasattr(x, "__getitem__")


def batch_feed(reader: Reader, x: Any, y: Any, sample_weight: Any, class_weight: Any) -> ArrayFeed:
    weights = ClassWeights(reader.task, class_weight)
    return ArrayFeed(reader, reader.read_rows(x, y, sample_weight), weights)


def open_feed(
    reader: Reader, weights: ClassWeights, x: Any, y: Any, sample_weight: Any
) -> LocalFeed:
    axes = len(reader.engine.input_shape)
    if not is_source(x, y, axes):
        return ArrayFeed(reader, reader.read_rows(x, y, sample_weight), weights)
    if isinstance(x, tuple) and len(x) in (2, 3) and _depth(x) <= axes + 2:
        # An auto-encoder would take (noisy, clean) for two batches, and learn to copy each.
        raise TypeError(
            "x is a tuple of arrays, and y is missing: pass x and y as two arguments, "
            "or batches in a list"
        )
    if sample_weight is not None:
        raise ValueError("a source gives its sample weights in its batches: (x, y, sample_weight)")
    return SourceFeed(reader, x, weights, "the source")


def fit_feeds(
    reader: Reader,
    weights: ClassWeights,
    data: tuple[Any, Any, Any],
    validation_data: Any,
    validation_split: float | None,
    shuffle: bool,
) -> tuple[LocalFeed, LocalFeed | None]:
    """The training data (x, y, sample_weight), and the validation data if there is any."""
    share = 0 if validation_split is None else fraction("validation_split", validation_split)
    if not share:
        training = open_feed(reader, weights, *data)
        if isinstance(training, SourceFeed):
            training.require_repeatable()
        if validation_data is None:
            return training, None
        return training, _validation_feed(reader, weights, validation_data)
    if validation_data is not None:
        raise ValueError("pass validation_data or validation_split, not both")
    if is_source(data[0], data[1], len(reader.engine.input_shape)):
        raise ValueError("validation_split needs arrays; with a source, pass validation_data")
    samples = reader.read_rows(*data)
    kept, held = split_rows(reader.task, samples, share, reader.engine.state.split_seed, shuffle)
    return ArrayFeed(reader, samples, weights, kept), ArrayFeed(reader, samples, weights, held)


def _validation_feed(reader: Reader, weights: ClassWeights, data: Any) -> LocalFeed:
    """From (x, y), (x, y, sample_weight), an auto-encoder's x alone, or a source."""
    axes = len(reader.engine.input_shape)
    # A list of arrays is (x, y), except for an auto-encoder, whose batches need no targets.
    is_set = isinstance(data, tuple) and _depth(data) <= axes + 2
    if isinstance(data, list) and reader.engine.code is None:
        is_set = _depth(data) <= axes + 2 and len(data) in (2, 3)
    if not is_set and is_source(data, None, axes):
        feed = SourceFeed(reader, data, weights, "validation_data")
        feed.require_repeatable()
        return feed
    with _located("validation_data"):
        return ArrayFeed(reader, reader.read_rows(*(_parts(data) if is_set else [data])), weights)
