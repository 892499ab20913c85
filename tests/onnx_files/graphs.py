"""Small ONNX files from text, and ONNX Runtime as the judge of what a file means."""

import numpy as np
import onnx
import onnxruntime
from onnx import numpy_helper, parser

import fastnn as fnn
from reference.checks import assert_close


def write(path, x, body, *, opset=18, y="float[] y", **weights):
    """`x` declares the inputs, and `body` holds the nodes in ONNX's own syntax."""
    header = f'<ir_version: 8, opset_import: ["": {opset}]>'
    model = parser.parse_model(f"{header} graph_ ({x}) => ({y}) {{ {body} }}")
    for name, values in weights.items():
        array = np.asarray(values)
        array = array.astype(np.float32) if array.dtype == np.float64 else array
        model.graph.initializer.append(numpy_helper.from_array(array, name))
    onnx.save(model, path)
    return path


def run(path, x):
    options = onnxruntime.SessionOptions()
    options.intra_op_num_threads, options.log_severity_level = 1, 3
    session = onnxruntime.InferenceSession(path, options, ["CPUExecutionProvider"])
    return session.run(None, {session.get_inputs()[0].name: x})[0]


def imported_like_the_runtime(path, rng, rows=3):
    model = fnn.from_onnx(path)
    x = rng.standard_normal((rows, *model.input_shape), np.float32)
    assert_close(model.predict(x), run(path, x))
    return model


def kinds(model):
    return [type(layer).__name__ for layer in model.layers]


def operators(path):
    return [node.op_type for node in onnx.load(path).graph.node]
