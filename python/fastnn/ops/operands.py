"""Operands and `out=` arrays, made ready for the kernels."""

from __future__ import annotations

from collections.abc import Callable, Sequence
from functools import lru_cache
from typing import Any, NamedTuple

import numpy as np

from .. import _native
from ..arguments import is_sequence
from ..arrays import Array, Shape, as_array
from ..layers import Layer

_FLOAT32: np.dtype[Any] = np.dtype(np.float32)
_FLOAT64: np.dtype[Any] = np.dtype(np.float64)


def floats(contiguous: bool = True, **operands: Any) -> list[Array]:
    """Aligned native arrays of one dtype: float64 if any operand is, else float32."""
    arrays, dtype = [], _FLOAT32
    for name, operand in operands.items():
        arrays.append(array := as_array(operand, name))
        if array.dtype.char == "d":
            dtype = _FLOAT64
    for index, array in enumerate(arrays):
        flags = array.flags
        if array.dtype != dtype or not flags.aligned or (contiguous and not flags.c_contiguous):
            arrays[index] = array.astype(dtype, order="C")
    return arrays


def require_shape(name: str, array: Array, shape: Shape) -> None:
    if array.shape != shape:
        raise ValueError(f"{name} has shape {array.shape}, expected {shape}")


def deliver(
    compute: Callable[[Array], object], shape: Shape, operands: Sequence[Array], out: Any
) -> Array:
    """Have `compute` fill the result: `out` itself where the kernels can write straight to it."""
    dtype = operands[0].dtype
    if out is not None:
        if not isinstance(out, np.ndarray) or out.dtype.char != dtype.char:
            found = f"dtype {out.dtype}" if isinstance(out, np.ndarray) else type(out).__name__
            raise TypeError(f"out must be an array of dtype {dtype}, got {found}")
        require_shape("out", out, shape)
        if not out.flags.writeable:
            raise ValueError("out is read-only, expected an array that can be written")
        apart = not any(np.may_share_memory(out, operand) for operand in operands)
        if apart and out.flags.carray and out.dtype.isnative:
            compute(np.asarray(out))
            return out
    result = _native.empty(shape, dtype)
    compute(result)
    if out is None:
        return result
    np.copyto(out, result)
    return out  # type: ignore[no-any-return]


class Kernel(NamedTuple):
    operator: _native.Operator
    output_shape: Shape  # of one sample
    parameter_shapes: list[Shape]


def kernel(kind: type[Layer], x: Array, **options: Any) -> Kernel:
    """The operator of one layer for samples like those of `x`."""
    for name, value in options.items():
        if type(value) is not int:
            options[name] = _hashable(value)
    return _kernel(kind, x.shape[1:], x.dtype, **options)


def _hashable(value: Any) -> Any:
    return tuple(map(_hashable, value)) if is_sequence(value) else value


@lru_cache(maxsize=64, typed=True)
def _kernel(kind: type[Layer], sample: Shape, dtype: np.dtype[Any], **options: Any) -> Kernel:
    operator = _native.Operator(kind(**options)._node("0", [0]), sample, dtype.name)
    shapes = [tuple(parameter.shape) for parameter in operator.parameters]
    return Kernel(operator, tuple(operator.output_shape), shapes)
