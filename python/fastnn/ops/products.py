"""Matrix products and dense layers."""

from __future__ import annotations

import math
from typing import Any

import numpy as np

from .._native import matmul as _matmul
from .._native import matmul_shortcut
from ..arrays import Array, Shape
from ..layers import Dense
from .operands import deliver, floats, gpu_of, kernel, require_shape


@matmul_shortcut
def matmul(a: Any, b: Any, *, out: Array | None = None, precision: str = "full") -> Array:
    """a @ b by NumPy's rules: (..., m, k) @ (..., k, n), leading axes broadcast, vectors too."""
    if precision == "full" and (y := _matmul(a, b, None, out)) is not None:
        return y  # else an operand needs the gate
    left, right = floats(False, a=a, b=b)
    a, b, full, shape = _as_matrices(left, right)
    multiply = gpu.matmul if (gpu := gpu_of(a, precision)) else _matmul
    result = deliver(lambda y: multiply(a, b, None, y.reshape(full)), shape, (a, b), out)
    return result if shape or out is not None else result[()]


def _as_matrices(a: Array, b: Array) -> tuple[Array, Array, Shape, Shape]:
    """The operands with vectors made matrices, the shape of their product, and that of a @ b."""
    if not a.ndim or not b.ndim or a.shape[-1] != b.shape[-min(b.ndim, 2)]:
        raise ValueError(
            f"a has shape {a.shape} and b {b.shape}, expected (..., m, k) and (..., k, n)"
        )
    leading = a.shape[:-2]
    if leading != b.shape[:-2]:
        try:
            leading = np.broadcast_shapes(leading, b.shape[:-2])
        except ValueError:
            raise ValueError(
                f"a has shape {a.shape} and b {b.shape}, whose leading axes do not broadcast"
            ) from None
    shape = leading + a.shape[-2:-1] + (b.shape[-1:] if b.ndim > 1 else ())
    a, b = a[None] if a.ndim == 1 else a, b[:, None] if b.ndim == 1 else b
    return a, b, (*leading, a.shape[-2], b.shape[-1]), shape


def matmul_backward(dy: Any, a: Any, b: Any, *, precision: str = "full") -> tuple[Array, Array]:
    """(da, db), in the shapes of a and b, from the gradient `dy` of a @ b."""
    dy, a, b = floats(False, dy=dy, a=a, b=b)
    left, right, full, shape = _as_matrices(a, b)
    require_shape("dy", dy, shape)
    dy = dy.reshape(full)
    da = _sum_to(matmul(dy, right.swapaxes(-1, -2), precision=precision), left.shape)
    if right.ndim == 2:  # one product over all rows, rather than one for each leading index
        left, dy = _rows(left), _rows(dy)
    db = _sum_to(matmul(left.swapaxes(-1, -2), dy, precision=precision), right.shape)
    return da.reshape(a.shape), db.reshape(b.shape)


def _rows(array: Array) -> Array:
    return array.reshape(math.prod(array.shape[:-1]), array.shape[-1])


def _sum_to(gradient: Array, shape: Shape) -> Array:
    """Undo the broadcasting of an operand of that shape."""
    padded = (1,) * (gradient.ndim - len(shape)) + shape
    axes = tuple(axis for axis, size in enumerate(padded) if size != gradient.shape[axis])
    return gradient.sum(axes, np.float64).astype(gradient.dtype) if axes else gradient


def _dense_shape(x: Array, weight: Array) -> Shape:
    if weight.ndim != 2 or x.shape[-1:] != weight.shape[1:]:
        raise ValueError(
            f"x has shape {x.shape} and weight {weight.shape}, expected (..., in) and (out, in)"
        )
    return (*x.shape[:-1], len(weight))


def dense(
    x: Any, weight: Any, bias: Any = None, *, out: Array | None = None, precision: str = "full"
) -> Array:
    """x @ weight.T + bias: (..., in) with a weight (out, in) and a bias (out,) -> (..., out)."""
    is_matrix = type(weight) is np.ndarray and weight.ndim == 2
    if is_matrix and precision == "full" and (y := _matmul(x, weight.T, bias, out)) is not None:
        return y
    operands = floats(False, x=x, weight=weight, **({} if bias is None else {"bias": bias}))
    x, weight = operands[:2]
    shape = _dense_shape(x, weight)
    if bias is not None:
        require_shape("bias", operands[2], shape[-1:])
        bias = operands[2].astype(x.dtype, order="C", copy=False)
    multiply = gpu.matmul if (gpu := gpu_of(x, precision)) else _matmul
    return deliver(lambda y: multiply(_rows(x), weight.T, bias, _rows(y)), shape, operands, out)


def dense_backward(
    dy: Any, x: Any, weight: Any, *, precision: str = "full"
) -> tuple[Array, Array, Array]:
    """(dx, dweight, dbias) from the gradient `dy` of dense(x, weight, bias)."""
    dy, x, weight = floats(dy=dy, x=x, weight=weight)
    require_shape("dy", dy, _dense_shape(x, weight))
    rows = _rows(x)
    operator = kernel(Dense, rows, precision, units=len(weight)).operator
    dx, dweight, dbias = operator.backward(_rows(dy), rows, weight)
    return dx.reshape(x.shape), dweight, dbias
