"""A library in a process of its own, and the handle through which the suite drives it."""

import os
import pickle
import signal
import subprocess
import sys
import traceback
from collections.abc import Callable
from typing import Any

from benchmarks.libraries import CACHE, ROOT

_NO_TELEMETRY = {"OPENVINO_TELEMETRY_OPTOUT": "1", "ORT_DISABLE_TELEMETRY": "1"}
_SETTINGS = {
    "TORCHINDUCTOR_CACHE_DIR": str(CACHE / "torch"),
    "TORCHINDUCTOR_COMPILE_THREADS": "1",  # no pool of processes that outlives a compilation
    "JAX_COMPILATION_CACHE_DIR": str(CACHE / "jax"),
    "JAX_PERSISTENT_CACHE_MIN_COMPILE_TIME_SECS": "0.2",
    "JAX_PLATFORMS": "cpu",
    "XLA_PYTHON_CLIENT_PREALLOCATE": "false",  # the workers share a GPU
}
_NO_PAGE_FAULTS = {"MALLOC_MMAP_MAX_": "0", "MALLOC_TRIM_THRESHOLD_": str(2**34)}
# The first two mislead NumPy's BLAS; the last makes each import from a checkout compile its source.
_UNSET = ("OPENBLAS_CORETYPE", "OPENBLAS_L2_SIZE", "PYTHONDONTWRITEBYTECODE")


def environment(keep_freed_memory: bool = False) -> dict[str, str]:
    inherited = {name: value for name, value in os.environ.items() if name not in _UNSET}
    return inherited | _NO_TELEMETRY | _SETTINGS | (_NO_PAGE_FAULTS if keep_freed_memory else {})


class WorkerError(Exception):
    """The call raised, or the process died."""


class Worker:
    """Calls functions in a child process, which is stopped between calls: idle threads spin."""

    def __init__(self, keep_freed_memory: bool = False) -> None:
        self._process = subprocess.Popen(
            [sys.executable, "-m", __name__],
            stdin=subprocess.PIPE,
            stdout=subprocess.PIPE,
            cwd=ROOT,
            env=environment(keep_freed_memory),
            preexec_fn=os.setpgrp,  # the kernel hangs up a stopped group that loses its parent
        )

    def __enter__(self) -> "Worker":
        return self

    def __exit__(self, *_: object) -> None:
        with self._process:
            self._process.kill()

    @property
    def alive(self) -> bool:
        return self._process.poll() is None

    def start(self, function: Callable[..., Any], *arguments: Any) -> None:
        if self.alive:  # or else `finish` tells how it ended
            self._process.send_signal(signal.SIGCONT)
            pickle.dump((function, arguments), self._process.stdin)
            self._process.stdin.flush()

    def finish(self) -> Any:
        try:
            error, result = pickle.load(self._process.stdout)
        except EOFError:
            raise WorkerError(f"the process ended with status {self._process.wait()}") from None
        self._process.send_signal(signal.SIGSTOP)
        if error:
            raise WorkerError(error)
        return result

    def call(self, function: Callable[..., Any], *arguments: Any) -> Any:
        self.start(function, *arguments)
        return self.finish()


def _serve() -> None:
    replies = os.fdopen(os.dup(1), "wb")
    os.dup2(2, 1)  # what a library prints must not land among the replies
    while sys.stdin.buffer.peek():
        function, arguments = pickle.load(sys.stdin.buffer)
        try:
            reply = None, function(*arguments)
        except Exception as error:
            traceback.print_exc()
            reply = f"{type(error).__name__}: {error}", None
        pickle.dump(reply, replies)
        replies.flush()


if __name__ == "__main__":
    _serve()
