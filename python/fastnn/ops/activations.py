"""ReLU and its gradient."""

from __future__ import annotations

from typing import Any

from .._native import relu as _relu
from .._native import relu_shortcut
from ..arrays import Array
from .operands import deliver, floats, gpu_of, require_shape


@relu_shortcut
def relu(x: Any, *, out: Array | None = None) -> Array:
    """max(x, 0), with NaN passed on. `out` may be x itself."""
    if (y := _relu(x, None, out)) is not None:  # else an operand needs the gate
        return y
    (x,) = floats(x=x)
    return _rectify(x, None, out)


def relu_backward(dy: Any, x: Any) -> Array:
    """dx from the gradient `dy` of relu(x): dy where x > 0, and 0 where x <= 0."""
    dy, x = floats(dy=dy, x=x)
    require_shape("dy", dy, x.shape)
    return _rectify(x, dy, None)


def _rectify(x: Array, dy: Array | None, out: Array | None) -> Array:
    compute = gpu.relu if (gpu := gpu_of(x)) else _relu
    return deliver(lambda y: compute(x, dy, y), x.shape, (x,), out)
