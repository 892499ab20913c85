"""Networks as ONNX files in the form that the engines run fastest: channels first, fixed batch."""

import tempfile
from pathlib import Path

import onnx

from benchmarks.description import Array, channels_first
from benchmarks.libraries import adapter
from benchmarks.tasks import Predict

INPUT = "input"


def translate(task: Predict) -> tuple[bytes, Array]:
    """The serialized model and its input."""
    with tempfile.TemporaryDirectory() as folder:
        path = Path(folder, "model.onnx")
        adapter("fastnn").build_model(task.network).to_onnx(path, channels_last=False)
        model = onnx.load(path)
    for value in (*model.graph.input, *model.graph.output):
        value.type.tensor_type.shape.dim[0].dim_value = task.batch
    return model.SerializeToString(), channels_first(task.inputs())
