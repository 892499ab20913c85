"""Data-parallel training for `fit(comm=)`. Every rank holds the whole model and a shard of rows."""

from __future__ import annotations

import os
import socket
import sys
from collections.abc import Iterator
from contextlib import contextmanager
from functools import partial
from typing import TYPE_CHECKING, Any

from .. import _native, snapshot
from ..callbacks import Callback, Checkpoint
from ..engine import Engine
from ..extras import requiring
from ..feeds import LocalFeed
from ..history import History
from ..layers import Rescale
from ..losses import CustomLoss
from ..progress import Progress
from ..runtime import VERSION
from ..training import Fit, Team
from .feed import SharedFeed, SharedWeights
from .ranks import Ranks

if TYPE_CHECKING:
    from ..model import Model

with requiring("mpi", "fit(comm=)"):
    from mpi4py import MPI


@contextmanager
def joined(model: Model, comm: Any) -> Iterator[Team]:
    """Within this, `model` is rank 0's, and an error on any rank is raised on all."""
    if not isinstance(comm, MPI.Intracomm) or comm == MPI.COMM_NULL:
        raise TypeError(f"comm must be a communicator such as MPI.COMM_WORLD, got {comm!r}")
    ranks, own = Ranks(comm), model._engine
    try:
        with ranks.sharing_errors():
            _native.limit_own_threads(_share_of_cores(ranks))
            _require_same_network(ranks, model)
            model._engine = _engine_of_first(ranks, own)
            steps = model._engine.network.steps
            try:
                yield Team(partial(SharedWeights, ranks), partial(SharedFit, ranks))
            except BaseException:
                if model._engine.network.steps == steps:
                    model._engine = own  # a refused fit leaves each model as it was
                raise
    finally:
        _native.limit_own_threads(0)


def _share_of_cores(ranks: Ranks) -> int:
    """Ranks on one machine that may run on the same cores divide them."""
    host = socket.gethostname()
    cores = os.sched_getaffinity(0) if sys.platform == "linux" else {*range(os.cpu_count() or 1)}
    places = ranks.gather("cores", (host, cores))
    rivals = sum(name == host and not cores.isdisjoint(theirs) for name, theirs in places)
    return max(1, min(len(cores), _native.cpu_quota("/") or len(cores)) // rivals)


def _require_same_network(ranks: Ranks, model: Model) -> None:
    if model.device != "cpu":
        raise ValueError(f'comm needs a model on device="cpu", got {model.device!r}')
    # `Rescale.standardize` gives each shard other numbers. Like the weights, rank 0's count.
    layers = [node.layer for node in model._engine.graph.nodes]
    ranks.require_same(
        "network",
        {
            "fastnn version": VERSION,
            # It decides how the flat gradient is laid out, and how the update rounds.
            "instruction set (choose it with FASTNN_ISA)": _native.instruction_set(),
            "input_shape": model.input_shape,
            "dtype": model.dtype,
            "layers": ["Rescale" if isinstance(one, Rescale) else repr(one) for one in layers],
        },
    )


def _engine_of_first(ranks: Ranks, own: Engine) -> Engine:
    """Rank 0's weights, optimizer state, seed and counters."""
    captured = ranks.first("model", snapshot.capture(own))
    if ranks.own == 0:
        return own
    engine = snapshot.revive(*captured)
    if engine.state.loss is None and isinstance(own.state.loss, CustomLoss):
        engine.state = engine.state._replace(loss=own.state.loss)  # code does not travel
    return engine


class SharedFit(Fit):
    def __init__(
        self,
        ranks: Ranks,
        model: Model,
        training: LocalFeed,
        validation: LocalFeed | None,
        optimizer: Any,
        epochs: int,
        batch_size: int,
        shuffle: bool,
        callbacks: list[Callback],
    ) -> None:
        if ranks.own > 0:
            callbacks = [each for each in callbacks if not isinstance(each, (Progress, Checkpoint))]
        feeds = SharedFeed(ranks, training), validation and SharedFeed(ranks, validation)
        super().__init__(model, *feeds, optimizer, epochs, batch_size, shuffle, callbacks)
        self._ranks = ranks
        loss = self._state.loss
        ranks.require_same(
            "options",
            {
                "epochs": self._epochs,
                "loss": "a function" if isinstance(loss, CustomLoss) else repr(loss),
                "optimizer": repr(self._optimizer),
                "metrics and validation": list(self._history),
                "columns": self._state.columns,
            },
        )

    def run(self) -> History:
        history, engine = super().run(), self._reader.engine
        # A callback that only rank 0 has may have gone back to an earlier epoch.
        history.kept_epoch, weights = self._ranks.first("kept", (history.kept_epoch, engine.read()))
        engine.write(weights)
        self._ranks.gather("end", None)
        return history

    def _stops(self, epoch: int, scores: dict[str, float]) -> bool:
        return any(self._ranks.gather("stop", super()._stops(epoch, scores)))
