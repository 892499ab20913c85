"""ReLU and its gradient."""

from __future__ import annotations

from typing import Any

from .._native import relu as _relu
from .._native import relu_backward as _relu_backward
from ..arrays import Array
from .operands import deliver, floats, require_shape


def relu(x: Any, *, out: Array | None = None) -> Array:
    """max(x, 0), with NaN passed on. `out` may be x itself."""
    try:
        if out is None:
            return _relu(x)
        if out is x and out.flags.writeable:
            return _relu(x, x)
    except (TypeError, AttributeError):
        pass  # x needs the gate
    (x,) = floats(x=x)
    return deliver(lambda y: _relu(x, y), x.shape, (x,), out)


def relu_backward(dy: Any, x: Any) -> Array:
    """dx from the gradient `dy` of relu(x): dy where x > 0, and 0 where x <= 0."""
    dy, x = floats(dy=dy, x=x)
    require_shape("dy", dy, x.shape)
    return _relu_backward(dy, x)
