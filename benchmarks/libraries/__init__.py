"""One module per library. Each has a `forms(task)` that returns its ways to do the task, by name.

Only a worker process imports one of them, and never those of two peers.
"""

import importlib
import importlib.util
import os
from collections.abc import Callable, Sequence
from dataclasses import dataclass
from pathlib import Path
from types import ModuleType
from typing import Any, TypeAlias

import numpy as np
from numpy.typing import ArrayLike

from benchmarks.description import Array
from benchmarks.tasks import Train

ROOT = Path(__file__).parents[2]
CACHE = (
    ROOT / ".benchmark_cache"
)  # compiled code, kept between runs, and the files of Save and Load

# Import name: the name in reports.
TITLES = {
    "fastnn": "fastnn",
    "numpy": "NumPy",
    "torch": "PyTorch",
    "jax": "JAX",
    "onnxruntime": "ONNX Runtime",
    "openvino": "OpenVINO",
    "sklearn": "scikit-learn",
}
PACKAGES = {"sklearn": "scikit-learn"}  # where pip knows it by another name


@dataclass(frozen=True)
class Form:
    """One way to do a task, ready to be timed."""

    run: Callable[[], Any]
    results: Callable[[], Sequence[ArrayLike]]  # called once, before `run`; in fastnn's layout
    units: int = 1  # steps in one call of `run`


Forms: TypeAlias = dict[str, Callable[[], Form]]  # built on demand, since some compile for long
Epoch: TypeAlias = Callable[[bool], ArrayLike]  # from "shuffle?" to the mean loss


def call_form(run: Callable[[], Any], convert: Callable[[Any], ArrayLike] = np.asarray) -> Form:
    """The form whose result is what the timed call returns."""
    return Form(run, lambda: [convert(run())])


def training_form(task: Train, epoch: Epoch) -> Form:
    return Form(lambda: epoch(True), lambda: [epoch(False), epoch(False)], task.steps)


def row_order(task: Train) -> Callable[[bool], Array]:
    """From "shuffle?" to the order of an epoch's rows."""
    rng = np.random.default_rng(0)
    return lambda shuffle: rng.permutation(task.rows) if shuffle else np.arange(task.rows)


def thread_counts() -> dict[str, int]:
    """For the inference engines, which often do better on one thread. 0 is their default."""
    return {"one thread": 1, "all threads": int(os.environ.get("OMP_NUM_THREADS", 0))}


def is_installed(library: str) -> bool:
    needs = [library, "onnx"] if library in ("onnxruntime", "openvino") else [library]
    return all(importlib.util.find_spec(name) for name in needs)


def adapter(library: str) -> ModuleType:
    return importlib.import_module(f"{__name__}.with_{library}")
