"""From a file's graph to layers and weights: fold constants, fuse, then read node by node."""

from __future__ import annotations

from collections.abc import Callable, Iterator, Mapping, Sequence
from contextlib import contextmanager
from dataclasses import replace
from typing import Any, NamedTuple

import numpy as np
from onnx import GraphProto, TensorProto, numpy_helper

from ..arrays import Array, Shape
from ..layers import Layer, Reshape, Sigmoid
from . import operators, patterns, views, windows
from .nodes import Call, Node, Sizes, Value, needed_for
from .source import Source
from .steps import Step, assemble
from .tensors import Tensor
from .writer import LAYOUT_KEY

READERS: dict[str, Callable[[Call], Value]] = {
    **operators.READERS,
    **views.READERS,
    **windows.READERS,
}

# What exporters compute shapes, padding and weights with. These run once, on import.
# fmt: off
FOLDED = frozenset({
    "Abs", "Add", "Cast", "CastLike", "Ceil", "Concat", "Constant", "ConstantOfShape", "Div",
    "Equal", "Expand", "Floor", "Gather", "Identity", "Mod", "Mul", "Neg", "Pow", "Range",
    "Reciprocal", "ReduceL2", "ReduceProd", "Reshape", "Shape", "Size", "Slice", "Split", "Sqrt",
    "Squeeze", "Sub", "Transpose", "Unsqueeze", "Where",
})
# fmt: on
_FLOATS = TensorProto.FLOAT, TensorProto.DOUBLE, TensorProto.FLOAT16, TensorProto.BFLOAT16
_DAMAGE = TypeError, AttributeError, LookupError, ArithmeticError, RuntimeError


class Imported(NamedTuple):
    layers: Sequence[Layer]
    weights: Mapping[str, Array]
    input_shape: Shape
    dtype: str


def read(path: str, channels_last: bool, input_shape: Shape | None, output: str | None) -> Imported:
    try:
        return _translate(Source(path, output), channels_last, input_shape)
    except _DAMAGE as error:
        raise ValueError(f"it is damaged ({error!r})") from None


def _simplified(source: Source) -> tuple[list[Node], dict[str, Array]]:
    """The nodes that depend on the input, and all constants."""
    constants = dict(source.constants)
    reals = {source.input}  # the values that follow from the input's, and not just from its shape
    for node in source.nodes:
        if node.kind == "CastLike" and node.inputs[0] in constants and node.inputs[1] in reals:
            constants[node.outputs[0]] = constants[node.inputs[0]].astype(np.float64)
        elif node.kind != "Shape" and reals.intersection(node.inputs):
            reals.update(node.outputs)
        elif node.kind in FOLDED and all(name in constants for name in filter(None, node.inputs)):
            with _blaming(node):
                constants |= _fold(node, constants, source.opset)
    nodes = [node for node in source.nodes if node.outputs[0] not in constants]
    nodes = needed_for(source.output, patterns.fuse(nodes, constants))
    if unknown := sorted({node.kind for node in nodes} - READERS.keys() - FOLDED):
        raise ValueError(f"it has operators that fastnn does not support: {', '.join(unknown)}")
    return nodes, constants


def _translate(source: Source, channels_last: bool, input_shape: Shape | None) -> Imported:
    nodes, constants = _simplified(source)
    _require_real_arithmetic(source, nodes)
    transposed = channels_last and source.metadata.get(LAYOUT_KEY) != "channels_last"
    x = _input(source, transposed, input_shape)
    values: dict[str, Value] = {**constants, source.input: x}
    for node in nodes:
        with _blaming(node):
            values |= _run(node, values, source.opset)
    y = values.get(source.output)
    if not isinstance(y, Tensor):
        raise ValueError(
            f"{nodes[-1].label} cannot give the model's output {source.output!r}: no layer "
            "returns mere padding, a shape or an operator's second output"
        )
    start, *steps = _last_step(y.channels_last() if transposed and len(y.shape) > 1 else y).path()
    layers, weights = assemble(steps)
    double = source.input_type == TensorProto.DOUBLE and not any(
        node.kind == "Cast" and node.attributes["to"] == TensorProto.FLOAT for node in nodes
    )
    dtype = "float64" if double else "float32"
    return Imported(layers or [Reshape(start.shape)], weights, start.shape, dtype)


@contextmanager
def _blaming(node: Node) -> Iterator[None]:
    try:
        yield
    except ValueError as error:
        raise ValueError(f"{node.label}: {error}") from None
    except _DAMAGE as error:
        raise ValueError(f"{node.label} is malformed ({error!r})") from None


def _input(source: Source, transposed: bool, given: Shape | None) -> Tensor:
    declared = source.input_shape
    if len(declared) == 1:  # one sample's features, or else a number for each row
        batch, sample = ((), declared) if declared[0] else ((views.ANY_ROWS,), [])
    else:
        batch, sample = ((declared and declared[0]) or views.ANY_ROWS,), declared[1:]
    expected = [*sample[1:], *sample[:1]] if transposed else sample
    text = f"its input {source.input!r} has samples of shape {tuple(expected)}"
    if given is None:
        if None in sample or not declared:
            raise ValueError(f"{text}; give the missing sizes with input_shape=")
        given = tuple(filter(None, expected))
    elif declared and (
        len(given) != len(expected)
        or any(size not in (None, wanted) for size, wanted in zip(expected, given, strict=True))
    ):
        raise ValueError(f"{text}, got input_shape={given}")
    x = Tensor.of(Step(given or (1,)), batch).reshape(given)
    return x.channels_first() if transposed and len(given) > 1 else x


def _last_step(y: Tensor) -> Step:
    """A final Sigmoid stays behind any Permute: only there do losses know to skip it."""
    if isinstance(y.step.layer, Sigmoid) and y.step.before:
        return replace(y, step=y.step.before).stored().then(Sigmoid())
    return y.stored()


def _require_real_arithmetic(source: Source, nodes: Sequence[Node]) -> None:
    """Integers wrap around and divide otherwise, so an integer input has to be cast first."""
    integers = set() if source.input_type in _FLOATS else {source.input}
    for node in nodes:
        if integers.intersection(node.inputs) and node.kind not in ("Cast", "Shape"):
            if node.kind not in views.READERS:
                kind = TensorProto.DataType.Name(source.input_type)
                raise ValueError(f"{node.label} computes in {kind}, expected floating point")
            integers.update(node.outputs)


def _run(node: Node, values: Mapping[str, Value], opset: int) -> Mapping[str, Value]:
    known: dict[str, Array] = {}
    for name in filter(None, node.inputs):
        if name not in values:
            raise ValueError(f"its input {name!r} is missing, or is an operator's second output")
        if isinstance(value := values[name], Sizes | np.ndarray):
            known[name] = value.values if isinstance(value, Sizes) else value
    if node.kind in FOLDED and all(name in known for name in filter(None, node.inputs)):
        return {name: Sizes(result) for name, result in _fold(node, known, opset).items()}
    if node.kind not in READERS:
        raise ValueError("this operator is supported only on constants and shapes")
    call = Call(node, [values.get(name) for name in node.inputs], opset)
    call.ignore("consumed_inputs")  # a hint about memory in the first opsets
    result = READERS[node.kind](call)
    call.require_all_read()
    return {node.outputs[0]: result}


def _fold(node: Node, known: Mapping[str, Array], opset: int) -> dict[str, Array]:
    if node.kind == "Constant" and "value" in node.attributes:  # spares most files the slow import
        return {node.outputs[0]: numpy_helper.to_array(node.attributes["value"])}
    from onnx.reference import ReferenceEvaluator

    feeds = {name: known[name] for name in filter(None, node.inputs)}
    graph = GraphProto(node=[node.proto])  # a bare node would be read in the newest opset
    results: Any = ReferenceEvaluator(graph, opsets={"": opset}).run(list(node.outputs), feeds)
    return dict(zip(node.outputs, map(np.asarray, results), strict=True))
