"""The functions that run inside a worker: build a task's forms, then time them."""

import gc
import timeit
from time import perf_counter

from benchmarks.libraries import Form, adapter
from benchmarks.results import Sketch, sketch
from benchmarks.tasks import OnGpu, Task

_SHORTEST_SAMPLE = 5e-4  # seconds; faster calls are timed several at once

_prepared: dict[str, Form] = {}


def prepare(library: str, task: Task) -> dict[str, Sketch]:
    """Build and warm up every form, in place of the previous task's, and return their results."""
    _prepared.clear()
    builders = adapter(f"{library}_cuda" if isinstance(task, OnGpu) else library).forms(task)
    gc.collect()
    _prepared.update({name: build() for name, build in builders.items()})
    return {name: sketch(form.results()) for name, form in _prepared.items()}


def sample(name: str, duration: float) -> list[float]:
    """Seconds per unit of a prepared form, measured for `duration` and at least once."""
    form, samples, calls = _prepared[name], [], 1
    timer, deadline = timeit.Timer(form.run), perf_counter() + duration
    while not samples or perf_counter() < deadline:
        seconds = timer.timeit(calls)
        if seconds < _SHORTEST_SAMPLE:
            calls *= 2
        else:
            samples.append(seconds / calls / form.units)
    return samples


def describe_fastnn() -> tuple[str, dict[str, str | int | float]]:
    """Its version, and the machine as it finds it."""
    from fastnn import __version__, _native  # only fastnn's worker may load it

    return __version__, {
        "instruction_set": _native.instruction_set(),
        "threads": _native.get_num_threads(),
        "peak_gflops": max(_native.fma_peak() for _ in range(3)),
    }


def describe_gpu() -> str:
    import fastnn

    fastnn.MLP(1, 1, 1, device="cuda")  # says what is missing, if anything is
    from cupy.cuda import runtime

    return runtime.getDeviceProperties(0)["name"].decode()
