"""Readers of the operators that only rearrange a sample. None of them adds a layer by itself."""

from __future__ import annotations

import math
from collections.abc import Callable, Sequence
from dataclasses import replace

import numpy as np
from onnx import TensorProto

from .nodes import Call, Sizes, Value
from .tensors import Tensor

# Stands for a free batch size in shape arithmetic: a prime that no other axis is likely to have.
ANY_ROWS = 1_000_003


def _with_full_shape(x: Tensor, shape: Sequence[int]) -> Tensor:
    rows, size = math.prod(x.batch), math.prod(x.shape)
    if min(shape, default=1) > 0 and math.prod(shape) == rows * size:
        if shape and shape[0] == rows:
            return replace(x, batch=(rows,), shape=tuple(shape[1:]))
        if rows == 1:
            return replace(x, batch=(), shape=tuple(shape))
    raise ValueError(
        f"it must keep the batch on axis 0, and the {size} elements of a sample after it"
    )


def _reshape(call: Call) -> Tensor:
    x, shape = call.tensor(), call.numbers("shape", 1)
    if not call.option("allowzero", 0):
        shape = [size or x.full_shape[axis] for axis, size in enumerate(shape)]
    if x.batch == (ANY_ROWS,) and shape and shape[0] > 0:
        # The batch is declared free, yet the size of the exporter's example may be baked in.
        holds_sample = math.prod(shape[1:]) == math.prod(x.shape)
        shape[0] = ANY_ROWS if holds_sample or shape[0] == 1 else shape[0]
    if -1 in shape:
        shape[shape.index(-1)] = math.prod(x.full_shape) // max(-math.prod(shape), 1)
    return _with_full_shape(x, shape)


def _flatten(call: Call) -> Tensor:
    x, axis = call.tensor(), call.option("axis", 1)
    return _with_full_shape(x, [math.prod(x.full_shape[:axis]), math.prod(x.full_shape[axis:])])


def _squeeze(call: Call) -> Tensor:
    x, axes = call.tensor(), call.numbers("axes", 1, None)
    hollow = np.broadcast_to(0, x.full_shape)
    return _with_full_shape(x, hollow.squeeze(tuple(axes) if axes else None).shape)


def _unsqueeze(call: Call) -> Tensor:
    x, axes = call.tensor(), call.numbers("axes", 1)
    return _with_full_shape(x, np.expand_dims(np.broadcast_to(0, x.full_shape), axes).shape)


def _transpose(call: Call) -> Tensor:
    x = call.tensor()
    axes = list(range(len(x.full_shape)))
    if sorted(order := call.option("perm", axes[::-1])) != axes:
        raise ValueError(f"perm={order} is no ordering of {len(axes)} axes")
    if x.batch and order[0] != 0:
        raise ValueError(f"perm={order} is not supported: it moves the batch axis")
    return x.transpose([x.axis(axis) for axis in order[len(x.batch) :]])


def _blocks(call: Call) -> Tensor:
    x, block = call.tensor(), call.option("blocksize")
    channels_lead = call.choice("mode", "DCR", ["DCR", "CRD"]) == "CRD"
    if len(x.shape) != 3 or not x.batch or block < 1:
        raise ValueError(f"it expects images and a positive blocksize, got {x.shape} and {block}")
    channels, height, width = x.shape
    if call.kind == "DepthToSpace":
        channels //= block**2
        parts = (channels, block, block) if channels_lead else (block, block, channels)
        cells, order = (
            (*parts, height, width),
            (0, 3, 1, 4, 2) if channels_lead else (2, 3, 0, 4, 1),
        )
        shape = channels, height * block, width * block
    else:
        height, width = height // block, width // block
        cells = channels, height, block, width, block
        order = (0, 2, 4, 1, 3) if channels_lead else (2, 4, 0, 1, 3)
        shape = channels * block**2, height, width
    if math.prod(shape) != math.prod(x.shape):
        raise ValueError(f"blocksize={block} does not divide samples of shape {x.shape}")
    return x.reshape(cells).transpose(order).reshape(shape)


def _cast(call: Call) -> Tensor:
    if (to := call.option("to")) not in (TensorProto.FLOAT, TensorProto.DOUBLE):
        raise ValueError(
            f"to={TensorProto.DataType.Name(to)} is not supported, only FLOAT or DOUBLE"
        )
    call.ignore("saturate", "round_mode")  # of 8-bit floats
    return call.tensor()


def _shape(call: Call) -> Sizes:
    axes = slice(call.option("start", 0), call.option("end", None))
    return Sizes(np.array(call.tensor().full_shape[axes], np.int64))


READERS: dict[str, Callable[[Call], Value]] = {
    "Identity": lambda call: call.value(0),
    "Cast": _cast,
    "Shape": _shape,
    "Reshape": _reshape,
    "Flatten": _flatten,
    "Squeeze": _squeeze,
    "Unsqueeze": _unsqueeze,
    "Transpose": _transpose,
    "DepthToSpace": _blocks,
    "SpaceToDepth": _blocks,
}
