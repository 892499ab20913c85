"""What was measured, the check that all sides agree, and the JSON file."""

import json
from collections.abc import Sequence
from dataclasses import asdict, dataclass, field
from pathlib import Path
from statistics import geometric_mean
from typing import Any, TypeAlias

import numpy as np
from numpy.typing import ArrayLike

Sketch: TypeAlias = list[dict[str, list[Any]]]  # "shape" and "sums" of each result
_BUCKETS = 16


def sketch(results: Sequence[ArrayLike]) -> Sketch:
    """Shrink each array to a few randomly signed sums, which keep L2 distances on average.

    Every element counts, yet a sketch fits in the JSON file, so later runs are checked too.
    """
    sketches = []
    for array in map(np.asarray, results):
        signs = np.random.default_rng(0).integers(0, 2, array.size, np.int8) * 2 - 1
        starts = np.linspace(0, array.size, min(array.size, _BUCKETS), endpoint=False, dtype=int)
        sums = np.add.reduceat(array.ravel() * signs, starts, dtype=np.float64)
        sketches.append({"shape": list(array.shape), "sums": sums.tolist()})
    return sketches


def distance(first: Sketch, second: Sketch) -> float:
    """The largest relative L2 distance between matching results; NaN if either holds one."""
    if [part["shape"] for part in first] != [part["shape"] for part in second]:
        return np.inf
    distances = [
        np.linalg.norm(np.subtract(one["sums"], other["sums"])) / np.linalg.norm(other["sums"])
        for one, other in zip(first, second, strict=True)
    ]
    return float(np.max(distances, initial=0))


@dataclass
class Entry:
    """One library on one workload."""

    forms: dict[str, float]  # each form's median, in the row's unit
    sketch: Sketch = field(default_factory=list)
    earlier: bool = False  # copied from another run

    @property
    def form(self) -> str:
        return min(self.forms, key=self.forms.__getitem__)

    @property
    def value(self) -> float:
        return self.forms[self.form]


@dataclass
class Row:
    group: str
    name: str
    unit: str  # "s" or "bytes"
    flops: int = 0
    entries: dict[str, Entry] = field(default_factory=dict)  # by library, or by a baseline's name
    faults: list[str] = field(default_factory=list)  # errors and results that differ

    @property
    def rival(self) -> str | None:
        """The best entry other than fastnn's."""
        others = [name for name in self.entries if name != "fastnn"]
        return min(others, key=lambda name: self.entries[name].value, default=None)

    @property
    def ratio(self) -> float | None:
        """The rival's time or memory over fastnn's. A row with a fault has none."""
        if self.faults or self.rival is None or "fastnn" not in self.entries:
            return None
        return self.entries[self.rival].value / self.entries["fastnn"].value

    def check(self, what: str, result: Sketch, reference: str, tolerance: float) -> None:
        """Record a fault if `result` differs from that of the entry `reference`."""
        apart = distance(result, self.entries[reference].sketch)
        if not apart <= tolerance:
            self.faults.append(
                f"{what} differs from {reference} by {apart:.1e} (limit {tolerance:g})"
            )


@dataclass
class Run:
    machine: dict[str, Any]
    versions: dict[str, str]
    missing: list[str]  # libraries that are not installed
    peers_from: str | None = None
    rows: list[Row] = field(default_factory=list)

    def groups(self) -> dict[str, list[Row]]:
        groups: dict[str, list[Row]] = {}
        for row in self.rows:
            groups.setdefault(row.group, []).append(row)
        return groups

    def means(self) -> dict[str, float]:
        """Geometric mean ratio by group. Those of processes and ranks have nothing in common."""
        return {
            group: geometric_mean(ratios)
            for group, rows in self.groups().items()
            if not group.startswith(("process", "mpi-"))
            and (ratios := [row.ratio for row in rows if row.ratio])
        }

    def peak_share(self, row: Row) -> float | None:
        peak, entry = self.machine.get("peak_gflops"), row.entries.get("fastnn")
        return row.flops / entry.value / 1e9 / peak if peak and entry and row.flops else None

    def save(self, path: Path) -> None:
        content = asdict(self) | {"geometric_means": self.means()}
        for row, fields in zip(self.rows, content["rows"], strict=True):
            fields.update(ratio=row.ratio, peak_share=self.peak_share(row))
        partial = path.with_suffix(".partial")
        partial.write_text(json.dumps(content) + "\n")
        partial.replace(path)

    @classmethod
    def load(cls, path: Path) -> "Run":
        content = json.loads(path.read_text())
        run = cls(
            content["machine"], content["versions"], content["missing"], content["peers_from"]
        )
        for fields in content["rows"]:
            entries = {name: Entry(**entry) for name, entry in fields["entries"].items()}
            identity = (fields[key] for key in ("group", "name", "unit", "flops"))
            run.rows.append(Row(*identity, entries, fields["faults"]))
        return run
