"""A file's nodes as plain data, and the way in which an operator's reader gets its arguments."""

from __future__ import annotations

from collections.abc import Collection, Mapping, Sequence
from typing import Any, NamedTuple, TypeAlias

import numpy as np
import onnx

from ..arrays import Array
from .tensors import Tensor


class Node(NamedTuple):
    kind: str  # with its domain, outside the standard one: "ai.onnx.ml.Scaler"
    label: str  # for messages
    inputs: Sequence[str]  # "" leaves one out
    outputs: Sequence[str]
    attributes: Mapping[str, Any]
    proto: onnx.NodeProto

    @classmethod
    def of(cls, proto: onnx.NodeProto) -> Node:
        kind = proto.op_type
        if proto.domain not in ("", "ai.onnx"):
            kind = f"{proto.domain}.{kind}"
        attributes = {a.name: _plain(onnx.helper.get_attribute_value(a)) for a in proto.attribute}
        label = f"{kind} node {proto.name or ', '.join(proto.output)!r}"
        return cls(kind, label, tuple(proto.input), tuple(proto.output), attributes, proto)


def _plain(value: Any) -> Any:
    if isinstance(value, bytes):
        return value.decode(errors="replace")
    if isinstance(value, float):
        return float(str(np.float32(value)))  # 1e-05 as it was written, not 9.99999974e-06
    return value


def needed_for(output: str, nodes: Sequence[Node]) -> list[Node]:
    wanted, needed = {output}, []
    for node in reversed(nodes):
        if wanted.intersection(node.outputs):
            wanted.update(filter(None, node.inputs))
            needed.append(node)
    return needed[::-1]


class Sizes(NamedTuple):
    """Numbers that follow from a value's shape, and so perhaps from the size of the batch."""

    values: Array


class Padded(NamedTuple):
    """No layer only pads, so the next convolution or pooling has to take this over."""

    x: Tensor
    pads: Sequence[tuple[int, int]]  # before and after, for each spatial axis
    fill: float


Value: TypeAlias = "Tensor | Padded | Sizes | Array"

_REQUIRED: Any = object()


class Call:
    """A node with the values of its inputs. It notes what is read, so that nothing is ignored."""

    def __init__(self, node: Node, values: Sequence[Value | None], opset: int) -> None:
        self.kind = node.kind
        self.opset = opset
        self.outputs = [name for name in node.outputs if name]
        self.values = {index: value for index, value in enumerate(values) if value is not None}
        self._node = node
        self._unread: dict[int | str, None] = dict.fromkeys([*self.values, *node.attributes])

    def value(self, index: int) -> Value:
        if index not in self.values:
            raise ValueError(f"it lacks input {index}")
        self.ignore(index)
        return self.values[index]

    def tensor(self, index: int = 0) -> Tensor:
        value = self.value(index)
        if isinstance(value, Padded):
            raise ValueError("it follows a Pad, which only Conv, AveragePool and MaxPool can")
        if not isinstance(value, Tensor):
            raise ValueError(f"{self._input(index)} must be computed from the model's input")
        return value

    def weights(self, index: int, default: Any = _REQUIRED) -> Array:
        if index not in self.values and default is not _REQUIRED:
            return np.asarray(default)
        value = self.value(index)
        if not isinstance(value, np.ndarray):
            raise ValueError(
                f"{self._input(index)} must be a constant, but depends on the model's input"
            )
        return value if value.dtype.char in "fd" else value.astype(np.float64)

    def numbers(self, name: str, index: int, default: Any = _REQUIRED) -> Any:
        """A list that is an attribute in old opsets, and an input in new ones."""
        if index not in self.values:
            return self.option(name, default)
        value = self.value(index)
        if isinstance(value, Tensor | Padded):
            raise ValueError(f"its {name} must not depend on the values of the model's input")
        return np.ravel(value.values if isinstance(value, Sizes) else value).tolist()

    def option(self, name: str, default: Any = _REQUIRED) -> Any:
        self.ignore(name)
        if (value := self._node.attributes.get(name, default)) is _REQUIRED:
            raise ValueError(f"it lacks the attribute {name}")
        return value

    def choice(self, name: str, default: Any, supported: Collection[Any] = ()) -> Any:
        """An attribute that must be one of `supported`, or else its default."""
        supported = list(supported) or [default]
        if (value := self.option(name, default)) not in supported:
            choices = " or ".join(map(repr, supported))
            raise ValueError(f"{name}={value!r} is not supported, only {choices}")
        return value

    def ignore(self, *keys: int | str) -> None:
        """For inputs and attributes that cannot change the result."""
        for key in keys:
            self._unread.pop(key, None)

    def require_all_read(self) -> None:
        for key in self._unread:
            what = self._input(key) if isinstance(key, int) else f"its attribute {key}"
            raise ValueError(f"{what} is not supported")

    def _input(self, index: int) -> str:
        return f"its input {self._node.inputs[index]!r}"
