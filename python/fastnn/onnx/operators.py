"""Readers of the operators that compute: products, arithmetic, activations and normalization."""

from __future__ import annotations

import math
from collections.abc import Callable, Sequence
from dataclasses import replace
from functools import reduce
from typing import Any

import numpy as np

from .. import layers as nn
from ..arrays import Array
from .nodes import Call
from .tensors import Tensor

# Operator: the layer, and its name for the attribute alpha, which has the same default.
ACTIVATIONS: dict[str, tuple[type[nn.Layer], str | None]] = {
    "Relu": (nn.ReLU, None),
    "LeakyRelu": (nn.LeakyReLU, "negative_slope"),
    "Elu": (nn.ELU, "alpha"),
    "Sigmoid": (nn.Sigmoid, None),
    "Tanh": (nn.Tanh, None),
    "Softplus": (nn.Softplus, None),
}
_IN_TRAINING = "training_mode is not supported; export the model in evaluation mode"


def _activation(call: Call) -> Tensor:
    kind, option = ACTIVATIONS[call.kind]
    options = {option: call.option("alpha", getattr(kind(), option))} if option else {}
    return call.tensor().then(kind(**options))


def _gelu(call: Call) -> Tensor:
    call.choice("approximate", "none")
    return call.tensor().then(nn.GELU())


def _swish(call: Call) -> Tensor:
    call.choice("alpha", 1.0)
    return call.tensor().then(nn.SiLU())


def _selu(call: Call) -> Tensor:
    x = call.tensor().then(nn.ELU(call.option("alpha", 1.6732632423543772)))
    return rescale(x, call.option("gamma", 1.0507009873554805))


def _single(call: Call, index: int, name: str) -> float:
    if (values := call.weights(index)).size != 1:
        raise ValueError(f"only a single {name} is supported, got shape {values.shape}")
    return float(str(values.ravel()[0]))


def _softmax(call: Call) -> Tensor:
    x, old = call.tensor(), call.opset < 13  # which took all axes from `axis` on as one
    axis = x.axis(call.option("axis", 1 if old else -1))
    x, _ = x.along(range(axis, len(x.shape)) if old else [axis])
    return x.then(nn.Softmax() if call.kind == "Softmax" else nn.LogSoftmax())


def _two_classes(call: Call) -> Tensor:
    """[1 - sigmoid(z), sigmoid(z)] is softmax([-z / 2, z / 2]), which trains as classes do."""
    z = call.tensor()
    if z.shape != (1,):
        raise ValueError(f"it joins samples of shape {z.shape}, expected one probability")
    halves, step = np.array([-0.5, 0.5]), z.stored()
    offset = step.layer.offset if isinstance(step.layer, nn.Rescale) else 0.0
    dense = step.before if step.layer == nn.Rescale(1, offset) else None
    if dense and dense.before and dense.layer == nn.Dense(1, bias=False) and dense.shape == (1,):
        step, weight, bias = dense.before, dense.weights["weight"], halves * offset
    else:
        weight, bias = np.ones(1), np.zeros(2)
    step = step.then(nn.Dense(2), weight=np.outer(halves, weight), bias=bias)
    return Tensor.of(step, z.batch).then(nn.Softmax())


def _dropout(call: Call) -> Tensor:
    if call.weights(2, False).any():
        raise ValueError(_IN_TRAINING)
    if call.opset < 7:
        call.choice("is_test", 0, [1])
    call.ignore("seed")
    rate = _single(call, 1, "ratio") if 1 in call.values else call.option("ratio", 0.5)
    return call.tensor().then(nn.Dropout(rate))


def _dense(x: Tensor, weight: Array) -> Tensor:
    """x @ weight, without a bias: one that is added next joins the layer later."""
    if weight.ndim != 2 or x.shape[-1:] != weight.shape[:1]:
        raise ValueError(
            f"it multiplies samples of shape {x.shape} by weights of shape {weight.shape}, "
            "expected a matrix with a row for each feature"
        )
    x, order = x.along([len(x.shape) - 1])
    layer = nn.Dense(weight.shape[1], bias=False)
    return x.with_last_axis(x.step.then(layer, weight=weight.T[:, order]))


def _matmul(call: Call) -> Tensor:
    x, weight = call.tensor(), call.weights(1)
    if weight.ndim == 1:
        return _dense(x, weight[:, None]).reshape(x.shape[:-1])
    return _dense(x, weight)


def _gemm(call: Call) -> Tensor:
    call.choice("transA", 0)
    call.ignore("broadcast")
    weight, beta = call.weights(1) * call.option("alpha", 1.0), call.option("beta", 1.0)
    y = _dense(call.tensor(), weight.T if call.option("transB", 0) else weight)
    return rescale(y, 1, beta * call.weights(2)) if 2 in call.values else y


def _per_sample(x: Tensor, values: Any) -> Array:
    """A constant that broadcasts to `x`, with as many axes as a sample has."""
    shape = (1,) * (len(x.full_shape) - np.ndim(values)) + np.shape(values)
    limits = (1,) * len(x.batch) + x.shape
    if len(shape) > len(limits) or any(n not in (1, m) for n, m in zip(shape, limits, strict=True)):
        raise ValueError(
            f"its constant of shape {np.shape(values)} must be the same for all rows, and "
            f"broadcast to samples of shape {x.shape}"
        )
    return np.asarray(values, np.float64).reshape(shape[len(x.batch) :])


def rescale(x: Tensor, scale: Any, offset: Any = 0) -> Tensor:
    """x * scale + offset, for constants that broadcast as they do in the file."""
    scale, offset = np.broadcast_arrays(_per_sample(x, scale), _per_sample(x, offset))
    axes = [axis for axis, size in enumerate(scale.shape) if size > 1]
    if len(axes) > 1:  # a number for every element needs no moving
        axes = list(range(len(x.shape)))
        scale, offset = np.broadcast_to(scale, x.shape), np.broadcast_to(offset, x.shape)
    x, order = x.along(axes) if axes else (x, np.zeros(1, int))
    terms = scale.ravel()[order], offset.ravel()[order]
    return x.then(nn.Rescale(*(term[0] if (term == term[0]).all() else term for term in terms)))


def _add(a: Tensor, b: Tensor) -> Tensor:
    if a.full_shape != b.full_shape:
        raise ValueError(f"it adds samples of shapes {a.shape} and {b.shape}, expected one shape")
    if len(a.step.path()) < len(b.step.path()):
        a, b = b, a  # the longer branch has the layout that layers need
    return replace(a, step=a.step.plus(b.stored_like(a)))


def _arithmetic(call: Call) -> Tensor:
    call.ignore("broadcast")  # with `axis`, how opsets before 7 broadcast
    first, second = (isinstance(call.value(index), np.ndarray) for index in (0, 1))
    if not first and not second and call.kind in ("Add", "Sub"):
        a, b = call.tensor(0), call.tensor(1)
        return _add(a, b if call.kind == "Add" else rescale(b, -1))
    x, constant = call.tensor(int(first)), call.weights(int(not first))
    if call.opset < 7 and (axis := call.option("axis", None)) is not None:
        trailing = len(x.full_shape[axis:]) - constant.ndim
        constant = constant.reshape(constant.shape + (1,) * trailing)
    if call.kind == "Add":
        return rescale(x, 1, constant)
    if call.kind == "Sub":
        return rescale(x, -1, constant) if first else rescale(x, 1, -constant)
    if call.kind == "Mul":
        return rescale(x, constant)
    if first or not constant.all():
        raise ValueError("only a division by constants other than 0 is supported")
    return rescale(x, 1 / constant.astype(np.float64))


def _scaler(call: Call) -> Tensor:
    scale, offset = np.array(call.option("scale", 1.0)), np.array(call.option("offset", 0.0))
    return rescale(call.tensor(), scale, -offset * scale)


def _batch_norm(call: Call) -> Tensor:
    call.choice("training_mode", 0)
    if len(call.outputs) > 1:  # how opsets before 14 say it
        raise ValueError(_IN_TRAINING)
    call.choice("spatial", 1)
    if call.opset < 7:
        call.choice("is_test", 0, [1])
    x = call.tensor()
    x, order = x.along([x.axis(1)])
    names = "weight", "bias", "running_mean", "running_var"
    weights = {
        name: call.weights(index).reshape(order.shape)[order] for index, name in enumerate(names, 1)
    }
    momentum = round(1 - call.option("momentum", 0.9), 7)  # the file gives the share that stays
    return x.then(nn.BatchNorm(eps=call.option("epsilon", 1e-5), momentum=momentum), **weights)


def _normalize(call: Call, eps: float, weights: Sequence[int]) -> Tensor:
    x = call.tensor()
    first = x.axis(call.option("axis", -1))
    x, order = x.along(range(first, len(x.shape)))
    weight, bias = (
        np.broadcast_to(call.weights(index, default), x.shape[first:]).ravel()[order]
        for index, default in zip(weights, (1.0, 0.0), strict=True)
    )
    return x.then(nn.LayerNorm(eps=eps), weight=weight, bias=bias)


def _layer_norm(call: Call) -> Tensor:
    call.choice("stash_type", 1)
    return _normalize(call, call.option("epsilon", 1e-5), weights=(1, 2))


def _reduce(call: Call) -> Tensor:
    x = call.tensor()
    if call.kind.startswith("Global"):
        named, keep = range(2, len(x.full_shape)), True
    else:
        named, keep = call.numbers("axes", 1, []), call.option("keepdims", 1)
        if not call.option("noop_with_empty_axes", 0):
            named = named or range(len(x.full_shape))
    if not (axes := {x.axis(axis) for axis in named}):
        return x
    kept = [axis for axis in range(len(x.shape)) if axis not in axes]
    x, order = x.along(kept)
    step, count = x.step, math.prod(x.shape) // len(order)
    if "Max" in call.kind:
        step = step.reshaped((count, len(order))).then(nn.MaxPool1d(count))
    else:
        step = step if len(step.shape) in (2, 3) else step.reshaped((count, len(order)))
        step = step.then(nn.GlobalAvgPool())
    y = x.with_only(kept, step)
    if keep:
        y = y.reshape([1 if axis in axes else size for axis, size in enumerate(x.shape)])
    return rescale(y, count) if call.kind == "ReduceSum" else y


READERS: dict[str, Callable[[Call], Tensor]] = {
    **dict.fromkeys(ACTIVATIONS, _activation),
    "Gelu": _gelu,
    "Swish": _swish,
    "Selu": _selu,
    "PRelu": lambda call: call.tensor().then(nn.LeakyReLU(_single(call, 1, "slope"))),
    "Softmax": _softmax,
    "LogSoftmax": _softmax,
    "Dropout": _dropout,
    "MatMul": _matmul,
    "Gemm": _gemm,
    **dict.fromkeys(["Add", "Sub", "Mul", "Div"], _arithmetic),
    "Neg": lambda call: rescale(call.tensor(), -1),
    "Sum": lambda call: reduce(_add, map(call.tensor, call.values)),
    "ai.onnx.ml.Scaler": _scaler,
    "BatchNormalization": _batch_norm,
    "LayerNormalization": _layer_norm,
    **dict.fromkeys(["GlobalAveragePool", "GlobalMaxPool"], _reduce),
    **dict.fromkeys(["ReduceMean", "ReduceMax", "ReduceSum"], _reduce),
    # What `patterns` makes of several nodes.
    "fastnn.LayerNorm": lambda call: _normalize(call, _single(call, 1, "eps"), weights=(2, 3)),
    "fastnn.Softplus": lambda call: call.tensor().then(nn.Softplus(_single(call, 1, "beta"))),
    "fastnn.TwoClasses": _two_classes,
}
