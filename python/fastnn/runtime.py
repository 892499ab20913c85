"""Threads, and what this installation runs on."""

from __future__ import annotations

import sys
from typing import Any

import numpy as np

from . import _native, devices
from .arguments import whole

VERSION = "0.1.0"


def set_num_threads(count: int) -> None:
    """Use up to `count` threads. Results keep their bits, and other libraries their own counts."""
    _native.set_num_threads(whole("count", count, maximum=2**31 - 1))


def get_num_threads() -> int:
    """By default, as many as OMP_NUM_THREADS, the affinity mask and a container's quota allow."""
    return _native.get_num_threads()


def config() -> dict[str, Any]:
    """What `show_config` prints."""
    return {
        "version": VERSION,
        "instruction_set": _native.instruction_set(),
        "instruction_sets": _native.instruction_sets(),
        "threads": get_num_threads(),
        "devices": devices.available(),
        "compiler": _native.compiler(),
        "python": sys.version.split()[0],
        "numpy": np.__version__,
    }


def show_config() -> None:
    """Print the version, instruction sets, thread count and compiler, as a bug report needs."""
    for name, value in config().items():
        print(f"{name:18}{', '.join(value) if isinstance(value, list) else value}")
