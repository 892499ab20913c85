"""All that fastnn asks of CuPy, beside the methods that its arrays share with NumPy's."""

from __future__ import annotations

import weakref
from typing import Any

from .extras import requiring

with requiring("cuda", "the GPU"):
    import cupy


def current_device() -> int:
    return int(cupy.cuda.runtime.getDevice())


def on_device(device: int) -> Any:
    """A context in which that device is the current one."""
    return cupy.cuda.Device(device)


def current_stream(device: int) -> int:
    """This thread's cudaStream_t."""
    return int(cupy.cuda.get_current_stream(device).ptr)


def free_bytes(device: int) -> int:
    with on_device(device):
        return int(cupy.cuda.runtime.memGetInfo()[0] + cupy.get_default_memory_pool().free_bytes())


def empty(device: int, shape: tuple[int, ...] | int, dtype: Any) -> Any:
    """Raises a MemoryError if the device is full."""
    with on_device(device):
        return cupy.empty(shape, dtype)


def upload(device: int, array: Any) -> Any:
    with on_device(device):
        return cupy.asarray(array, order="C")


def is_own(array: Any) -> bool:
    return isinstance(array, cupy.ndarray)


def borrow(array: Any) -> Any:
    """Another library's GPU array, uncopied. The current stream waits for the one that fills it."""
    borrowed = cupy.from_dlpack(array)
    # Its owner may reuse the memory as soon as we let go, and knows nothing of our stream.
    stream = cupy.cuda.get_current_stream(borrowed.device.id)
    weakref.finalize(borrowed, stream.synchronize)
    return borrowed
