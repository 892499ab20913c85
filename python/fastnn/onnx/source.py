"""An ONNX file as the importer needs it: checked, with one input, one output and plain nodes."""

from __future__ import annotations

import os
from collections.abc import Mapping, Sequence

import onnx
from google.protobuf.message import DecodeError
from onnx import TensorProto, inliner, numpy_helper

from .. import files
from ..arrays import Array
from .nodes import Node, needed_for


class Source:
    def __init__(self, path: str, output: str | None) -> None:
        model = _load(path)
        graph = model.graph
        self.opset = _opset(model)
        self.metadata = {entry.key: entry.value for entry in model.metadata_props}
        nodes = [Node.of(node) for node in graph.node]
        self.output = _output(model, nodes) if output is None else output
        self.nodes = needed_for(self.output, nodes)
        if output is not None and not self.nodes:
            names = [value.name for value in graph.output]
            raise ValueError(f"it computes no value {output!r}; its outputs are {names}")
        used = {self.output, *(name for node in self.nodes for name in node.inputs)}
        self.constants: dict[str, Array] = {
            tensor.name: numpy_helper.to_array(tensor)
            for tensor in graph.initializer
            if tensor.name in used
        }
        inputs = [v for v in graph.input if v.name in used and v.name not in self.constants]
        if len(inputs) != 1:
            names = [value.name for value in inputs]
            raise ValueError(f"its output depends on the inputs {names}, expected exactly one")
        self.input = inputs[0].name
        declared = inputs[0].type.tensor_type
        self.input_type = declared.elem_type
        self.input_shape = [max(size.dim_value, 0) or None for size in declared.shape.dim]


def _load(path: str) -> onnx.ModelProto:
    with open(path, "rb") as file:
        if kind := files.foreign_kind(file.read(16)):
            raise ValueError(f"it is {kind}; expected an ONNX file")
    try:
        model = onnx.load(path, format="protobuf", load_external_data=False)
    except DecodeError:
        model = onnx.ModelProto()
    if not (model.graph.output and model.opset_import):
        raise ValueError("it is cut off, damaged or no ONNX file")
    if model.ir_version > onnx.IR_VERSION:
        raise _too_new("format version", model.ir_version, onnx.IR_VERSION)
    try:  # onnx opens only plain files inside the folder
        onnx.load_external_data_for_model(model, os.path.dirname(os.path.abspath(path)))
    except (onnx.checker.ValidationError, ValueError, OSError) as error:
        raise ValueError(
            f"its external weights must be in a whole, plain file in the model's folder: {error}"
        ) from None
    return inliner.inline_local_functions(model) if model.functions else model


def _too_new(what: str, version: int, newest: int) -> ValueError:
    return ValueError(
        f"it has {what} {version}, and onnx {onnx.__version__} knows those up to {newest}. "
        "A newer file needs a newer onnx package"
    )


def _opset(model: onnx.ModelProto) -> int:
    newest = onnx.defs.onnx_opset_version()
    versions = [entry.version for entry in model.opset_import if entry.domain in ("", "ai.onnx")]
    if (opset := max(versions, default=newest)) > newest:
        raise _too_new("opset", opset, newest)
    return opset


def _output(model: onnx.ModelProto, nodes: Sequence[Node]) -> str:
    outputs = list(model.graph.output)
    names: list[str] = [value.name for value in outputs]
    if model.producer_name == "skl2onnx":
        makers = {name: node for node in nodes for name in node.outputs}
        labels = TensorProto.INT64, TensorProto.STRING
        scores = [value.name for value in outputs if value.type.tensor_type.elem_type not in labels]
        names = [_before_ending(name, makers) for name in scores]
    if len(names) != 1:
        raise ValueError(f"it has the outputs {[v.name for v in outputs]}; choose one with output=")
    return names[0]


def _before_ending(name: str, makers: Mapping[str, Node]) -> str:
    """skl2onnx hands out probabilities as dicts, and all of a regressor's outputs as one column."""
    node = makers.get(name)
    return node.inputs[0] if node and node.kind in ("ai.onnx.ml.ZipMap", "Reshape") else name
