"""Layers that exporters spell as several nodes."""

from __future__ import annotations

import math
from collections.abc import Iterator, Mapping, Sequence
from typing import Any, NamedTuple, TypeAlias

import numpy as np

from ..arrays import Array
from .nodes import Node

# A number matches a constant, and a string names a value: X any, and all others a constant.
Pattern: TypeAlias = "Op | float | str"
Names: TypeAlias = dict[str, str]
X = "x"


class Op:
    def __init__(self, kind: str, *inputs: Pattern, **attributes: Any) -> None:
        self.kind, self.inputs, self.attributes = kind, inputs, attributes


class Rule(NamedTuple):
    spelling: Op
    meaning: Op  # on the names that the spelling binds


def _gelu() -> Iterator[Rule]:
    for scaled in Op("Div", X, math.sqrt(2)), Op("Mul", X, math.sqrt(0.5)):
        gate = Op("Add", Op("Erf", scaled), 1)
        factors: list[Pattern] = [X, gate, 0.5]
        for outer in range(3):
            inner = Op("Mul", *factors[:outer], *factors[outer + 1 :])
            yield Rule(Op("Mul", inner, factors[outer]), Op("Gelu", X))


def _softplus() -> Iterator[Rule]:
    scaled = Op("Mul", X, "beta")
    general, meaning = Op("Div", Op("Softplus", scaled), "beta"), Op("fastnn.Softplus", X, "beta")
    yield Rule(general, meaning)
    # PyTorch switches to x itself above 20, where the two agree to ten digits.
    yield Rule(Op("Where", Op("Greater", scaled, 20), X, general), meaning)
    yield Rule(Op("Where", Op("Greater", X, 20), X, Op("Softplus", X)), Op("Softplus", X))


def _layer_norm() -> Iterator[Rule]:
    for axis in -1, -2, -3:
        axes = list(range(axis, 0))
        centred = Op("Sub", X, Op("ReduceMean", X, axes=axes))
        variance = Op("ReduceMean", Op("Pow", centred, 2), axes=axes)
        plain = Op("Div", centred, Op("Sqrt", Op("Add", variance, "eps")))
        scaled = Op("Mul", plain, "weight")
        for spelling, weights in (
            (Op("Add", scaled, "bias"), ("weight", "bias")),
            (scaled, ("weight",)),
            (plain, ()),
        ):
            yield Rule(spelling, Op("fastnn.LayerNorm", X, "eps", *weights, axis=axis))


_SIGMOID = Op("Sigmoid", X)
_RULES = [
    Rule(Op("Mul", X, _SIGMOID), Op("Swish", X)),
    Rule(Op("Concat", Op("Sub", 1, _SIGMOID), _SIGMOID, axis=1), Op("fastnn.TwoClasses", X)),
    *_gelu(),
    *_softplus(),
    *_layer_norm(),
]


def fuse(nodes: Sequence[Node], constants: Mapping[str, Array]) -> list[Node]:
    """The nodes, with the last of each known spelling replaced by what the whole means."""
    makers = {node.outputs[0]: node for node in nodes}

    def same(a: str, b: str) -> bool:
        both = a in constants and b in constants
        return a == b or (both and np.array_equal(constants[a], constants[b]))

    def match(pattern: Pattern, value: str, names: Names) -> Iterator[Names]:
        if isinstance(pattern, str):
            if (pattern == X or value in constants) and same(names.get(pattern, value), value):
                yield names | {pattern: value}
        elif not isinstance(pattern, Op):
            number = constants.get(value, np.empty(0))
            if number.size == 1 and math.isclose(number.item(), pattern, rel_tol=1e-7):
                yield names
        elif (node := makers.get(value)) and node.kind == pattern.kind:
            stated = {k: v for k, v in node.attributes.items() if (k, v) != ("keepdims", 1)}
            if stated == pattern.attributes and len(node.inputs) == len(pattern.inputs):
                yield from match_all(pattern.inputs, node.inputs, names)
                if node.kind in ("Add", "Mul"):
                    yield from match_all(pattern.inputs, node.inputs[::-1], names)

    def match_all(
        patterns: Sequence[Pattern], values: Sequence[str], names: Names
    ) -> Iterator[Names]:
        if not patterns:
            yield names
            return
        for found in match(patterns[0], values[0], names):
            yield from match_all(patterns[1:], values[1:], found)

    def fused(node: Node) -> Node:
        for spelling, meaning in _RULES:
            for names in match(spelling, node.outputs[0], {}):
                inputs = [names[str(name)] for name in meaning.inputs]
                return node._replace(
                    kind=meaning.kind, inputs=inputs, attributes=meaning.attributes
                )
        return node

    return [fused(node) for node in nodes]
