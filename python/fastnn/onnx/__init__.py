"""ONNX files, in and out. The onnx package is imported on first use.

source -> patterns -> reader (operators, views, windows) -> tensors -> steps     from_onnx
writer                                                                           to_onnx
"""

from __future__ import annotations

import os
from collections.abc import Sequence
from typing import Any

import numpy as np

from .. import arguments, files
from ..engine import Engine
from ..extras import requiring
from ..networks import Sequential


def from_onnx(
    path: files.Path,
    *,
    channels_last: bool = False,
    input_shape: int | Sequence[int] | None = None,
    output: str | None = None,
    seed: int | None = None,
    device: str = "cpu",
    dtype: Any = None,
) -> Sequential:
    """The network in an ONNX file, as a model that can predict, train, save and export.

    It takes any number of rows, laid out as the file declares. With `channels_last=True`, axis 1
    of the file's input and output comes last instead. `input_shape` gives the sizes of a sample
    that the file leaves free, and `output` names the value to compute if the file has several.
    `dtype` defaults to "float64" for a file in that precision, and else to "float32".

    An operator or attribute that the layers cannot express raises ValueError, which names it.
    """
    with requiring("onnx", "from_onnx"):
        from .reader import read

    if not isinstance(path, str | os.PathLike):
        raise TypeError(f"path must name a file, got {type(path).__name__}; save the model first")
    name, channels_last = os.fsdecode(path), arguments.flag("channels_last", channels_last)
    shape = None if input_shape is None else arguments.wholes("input_shape", input_shape)
    if not isinstance(output, str | None):
        raise TypeError(f"output must be the name of a value in the file, got {output!r}")
    try:
        layers, weights, shape, precision = read(name, channels_last, shape, output)
        dtype = precision if dtype is None else dtype
        model = Sequential(*layers, input_shape=shape, seed=seed, device=device, dtype=dtype)
        model.set_weights(weights)
    except ValueError as error:
        raise ValueError(f"cannot import {name!r}: {error}") from None
    return model


def to_onnx(engine: Engine, path: files.Path, channels_last: bool, input_dtype: Any) -> None:
    with requiring("onnx", "to_onnx"):
        from .writer import write

    channels_last = arguments.flag("channels_last", channels_last)
    dtype = np.dtype(input_dtype).newbyteorder("=")
    if input_dtype is None or dtype.kind not in "biuf" or dtype.itemsize > 8:
        raise ValueError(f"input_dtype must be a real type of up to 64 bits, got {input_dtype!r}")
    files.write_atomically(path, write(engine, channels_last, dtype))
