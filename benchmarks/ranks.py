"""Training on two local MPI ranks of one thread each. Run as a module, it is one of the ranks."""

import json
import pickle
import subprocess
import sys
from dataclasses import dataclass, replace
from pathlib import Path
from time import perf_counter
from typing import Any, ClassVar

import numpy as np

from benchmarks.libraries import ROOT, adapter
from benchmarks.probes import Probe
from benchmarks.results import Entry, Sketch, sketch
from benchmarks.tasks import Train
from benchmarks.worker import environment

_RANKS = 2


@dataclass(frozen=True)
class _OnRanks(Probe):
    needs = ("mpi4py",)
    baseline: ClassVar[str]
    task: Train  # of one rank

    def measure(self, library: str, repeats: int) -> dict[str, Entry]:
        launcher = [Path(sys.executable).with_name("mpiexec"), "-n", str(_RANKS)]
        rank = [sys.executable, "-m", "mpi4py", "-m", __name__, str(2 * repeats + 1)]
        variables = environment() | {"OMP_NUM_THREADS": "1"}
        found = subprocess.check_output(
            launcher + rank, input=pickle.dumps(self.task), env=variables, cwd=ROOT
        )
        entries = {name: Entry(*fields) for name, fields in json.loads(found).items()}
        return {self.baseline: entries[self.baseline], library: entries["together"]}


class SpeedUp(_OnRanks):
    """A step on the ranks, against one process on their joined batch."""

    baseline = "one process"


class Communication(_OnRanks):
    """A step on the ranks, against the part of it that passes in Allreduce, waiting included."""

    baseline = "its exchange"


def _run_rank(epochs: int) -> None:
    from mpi4py import MPI

    import fastnn as fnn

    class TimedComm(MPI.Intracomm):
        seconds = 0.0

        def Allreduce(self, *buffers: Any) -> None:
            start = perf_counter()
            super().Allreduce(*buffers)
            self.seconds += perf_counter() - start

    class Clock(fnn.Callback):
        def on_epoch_end(self, *_: Any) -> None:
            marks.append((perf_counter(), comm.seconds))

    comm, marks = TimedComm(MPI.COMM_WORLD), []
    task = comm.bcast(pickle.load(sys.stdin.buffer) if comm.rank == 0 else None)
    joined = replace(task, batch=_RANKS * task.batch, rows=_RANKS * task.rows)

    def train(rows: slice, **options: Any) -> tuple[float, float, Sketch]:
        """A step's seconds, those in Allreduce, and the first losses."""
        fastnn = adapter("fastnn")
        fit = fastnn.fitter(joined, fastnn.build_model(task.network))
        options = fit.keywords | options | {"shuffle": False, "callbacks": Clock()}
        marks.clear()
        history = fit.func(*(part[rows] for part in fit.args), epochs=1 + epochs, **options)
        step, exchange = np.median(np.diff(marks, axis=0), axis=0) / task.steps
        return step, exchange, sketch(history["loss"][:2])

    step, exchange, losses = train(slice(comm.rank, None, _RANKS), batch_size=task.batch, comm=comm)
    exchange = comm.allreduce(exchange) / _RANKS
    if comm.rank == 0:
        alone, _, expected = train(slice(None))
        entries = {
            "together": ({"fit": step}, losses),
            SpeedUp.baseline: ({"fit": alone}, expected),
            Communication.baseline: ({"Allreduce": exchange}, losses),
        }
        print(json.dumps(entries))


if __name__ == "__main__":
    _run_rank(int(sys.argv[1]))
