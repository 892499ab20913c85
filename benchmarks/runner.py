"""Measure one workload on every library, in turns, so that all meet the same noise."""

import subprocess
from collections import defaultdict
from collections.abc import Iterator, Sequence
from contextlib import ExitStack, contextmanager
from dataclasses import replace
from statistics import median
from typing import NamedTuple

from benchmarks import timing
from benchmarks.probes import Probe
from benchmarks.results import Entry, Row, Sketch
from benchmarks.worker import Worker, WorkerError
from benchmarks.workloads import Workload


class Effort(NamedTuple):
    rounds: int
    turn: float  # seconds that a form is timed for in each round
    processes: int  # fresh ones for each probe


FULL = Effort(rounds=5, turn=0.04, processes=3)
QUICK = Effort(rounds=3, turn=0.02, processes=1)

_HOPELESS = 2  # a form this many times slower than its library's best gets only two rounds


class Runner(ExitStack):
    """Keeps a worker for each library from its first use until the context ends."""

    def __init__(
        self, libraries: Sequence[str], effort: Effort, earlier: Sequence[Row] = ()
    ) -> None:
        super().__init__()
        self._libraries, self._effort = libraries, effort
        self._earlier = {(row.group, row.name): row for row in earlier}
        self._workers: dict[str, Worker] = {}

    def worker(self, library: str) -> Worker:
        if library not in self._workers or not self._workers[library].alive:
            self._workers[library] = self.enter_context(
                Worker(keep_freed_memory=library != "fastnn")
            )
        return self._workers[library]

    def measure(self, workload: Workload) -> Row:
        task = workload.task
        row = Row(workload.group, workload.name, "s", task.flops)
        if earlier := self._earlier.get((row.group, row.name)):
            wanted = set(workload.peers) - set(self._libraries)
            row.entries = {
                peer: replace(entry, earlier=True)
                for peer, entry in earlier.entries.items()
                if peer in wanted
            }
        libraries = [name for name in (*workload.peers, "fastnn") if name in self._libraries]
        if isinstance(task, Probe):
            results = self._probe(row, task, libraries)
        else:
            results = self._time(row, workload, libraries)
        reference = next(iter(row.entries), None)  # a peer's entry, if there is one
        for (library, form), result in results.items():
            if library in row.entries:
                row.check(f"{library} ({form})", result, reference, task.tolerance)
        return row

    def _probe(self, row: Row, probe: Probe, libraries: list[str]) -> dict[tuple[str, str], Sketch]:
        row.unit = probe.unit
        for library in libraries:
            with _noting_failure(row, library):
                row.entries |= probe.measure(library, self._effort.processes)
        return {(name, entry.form): entry.sketch for name, entry in row.entries.items()}

    def _time(
        self, row: Row, workload: Workload, libraries: list[str]
    ) -> dict[tuple[str, str], Sketch]:
        results: dict[str, dict[str, Sketch]] = {}
        for library in libraries:
            with _noting_failure(row, library):
                results[library] = self.worker(library).call(timing.prepare, library, workload.task)

        # One median for each turn, so that a fast spell does not outvote a slow one.
        turns: dict[str, dict[str, list[float]]] = {name: defaultdict(list) for name in results}
        for number in range(self._effort.rounds):
            for library in list(turns):
                times = turns.pop(library)
                with _noting_failure(row, library):
                    for form in _contenders(times) if number >= 2 else results[library]:
                        samples = self._workers[library].call(
                            timing.sample, form, self._effort.turn
                        )
                        times[form].append(median(samples))
                    turns[library] = times

        for library, times in turns.items():
            entry = Entry({form: median(values) for form, values in times.items()})
            row.entries[library] = replace(entry, sketch=results[library][entry.form])
        return {(name, form): results[name][form] for name in results for form in results[name]}


def _contenders(times: dict[str, list[float]]) -> list[str]:
    best = min(map(min, times.values()))
    return [form for form, values in times.items() if min(values) < _HOPELESS * best]


@contextmanager
def _noting_failure(row: Row, library: str) -> Iterator[None]:
    """One library's failure costs the row its ratio, and the run goes on."""
    try:
        yield
    except (WorkerError, subprocess.CalledProcessError) as error:
        row.faults.append(f"{library} failed: {error}")
