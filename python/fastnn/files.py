"""Safetensors files with one JSON record in their metadata, written atomically."""

from __future__ import annotations

import os
import stat
from collections.abc import Mapping
from contextlib import suppress
from typing import Any, TypeAlias

import numpy as np

from .arrays import Array

Path: TypeAlias = str | os.PathLike[str]

FORMAT_VERSION = 1
_METADATA_KEY = "fastnn"
_FOREIGN_STARTS = {
    (b"\x80\x02", b"\x80\x03", b"\x80\x04", b"\x80\x05"): "a pickle, which could run code",
    (b"PK\x03\x04",): "a zip archive, such as PyTorch, Keras and np.savez write",
    (b"\x89HDF",): "an HDF5 file",
    (b"\x93NUMPY",): "a NumPy array",
}


def write_atomically(path: Path, content: bytes) -> None:
    """Afterwards `path` holds the old content or the new, whatever fails.

    A new file gets the mode that the umask allows, and a replaced one keeps its own.
    """
    target = os.path.realpath(path)  # write through a link rather than over it
    folder = os.path.dirname(target)
    temporary = os.path.join(folder, f".fastnn-{os.urandom(8).hex()}.tmp")
    if os.path.exists(target) and not os.path.isfile(target):  # a rename would replace a device
        raise OSError(f"{os.fspath(path)!r} exists and is not a regular file")
    try:
        with open(temporary, "xb") as file:
            with suppress(FileNotFoundError):
                os.chmod(temporary, stat.S_IMODE(os.stat(target).st_mode))
            file.write(content)
            file.flush()
            os.fsync(file.fileno())
        os.replace(temporary, target)
    except OSError as error:
        error.filename, error.filename2 = os.fspath(path), None
        raise
    finally:
        with suppress(OSError):
            os.unlink(temporary)
    descriptor = os.open(folder, os.O_RDONLY)
    try:
        os.fsync(descriptor)  # makes the rename itself durable
    finally:
        os.close(descriptor)


def write(path: Path, record: Mapping[str, Any], tensors: Mapping[str, Array]) -> None:
    import json

    from safetensors.numpy import save

    # safetensors reads an array's memory in order, whatever its strides.
    in_order = {name: np.ascontiguousarray(values) for name, values in tensors.items()}
    text = json.dumps({"version": FORMAT_VERSION, **record}, allow_nan=False)
    write_atomically(path, save(in_order, {_METADATA_KEY: text}))


def read(path: Path) -> tuple[dict[str, Any], dict[str, Array]]:
    import json

    from safetensors import SafetensorError, safe_open

    with open(path, "rb") as raw:
        start = raw.read(16)
    try:
        with safe_open(os.fspath(path), framework="np") as file:
            text = (file.metadata() or {}).get(_METADATA_KEY)
            if text is None:
                raise ValueError(
                    "it is a safetensors file without a fastnn network. Build the model, then "
                    "pass the arrays of safetensors.numpy.load_file to set_weights"
                )
            record = json.loads(text)
            if record["version"] != FORMAT_VERSION:
                raise ValueError(
                    f"it has format version {record['version']!r}, and this fastnn reads version "
                    f"{FORMAT_VERSION}. A newer file needs a newer fastnn"
                )
            return record, {name: file.get_tensor(name) for name in file.keys()}  # noqa: SIM118
    except SafetensorError as error:
        for starts, kind in _FOREIGN_STARTS.items():
            if start.startswith(starts) and start[8:9] != b"{":
                raise ValueError(f"it is {kind}; expected a file from save()") from None
        raise ValueError(f"it is cut off, damaged or no safetensors file ({error})") from None
