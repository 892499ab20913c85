"""The onnx package's own backend suite: each case gives its result, or is refused for a reason.

The test extra pins onnx 1.23.2, the last version that ships the cases converted from PyTorch.
"""

import re
import warnings
from collections import Counter
from pathlib import Path

import numpy as np
import onnx
import pytest
from onnx import TensorProto, numpy_helper
from onnx.backend.test.loader import load_model_tests

import fastnn as fnn
from fastnn.onnx.reader import READERS

# kind: (cases made of operators that have a reader, those of them that the layers can express)
COUNTS = {
    "node": (340, 174),
    "pytorch-converted": (76, 54),
    "pytorch-operator": (22, 16),
    "simple": (1, 1),
}

# Why the layers cannot express the others, as the errors say it.
REASONS = [
    r"mixes the rows|moves the batch axis|keep the batch on axis 0|same for all rows|transA=1",
    r"only 1 or 2 spatial axes",
    r"(Max|Average)Pool node .*: dilations=",
    r"training_mode",
    r"approximate='tanh'|Swish node .*: alpha=|only a single slope",
    r"Resize node .*: (mode=|only whole scales|keep_aspect|.*does not repeat)",
    r"Pad node .*: mode=|(Pad|Shape) node .* cannot give the model's output",
    r"expected a matrix|must be a constant|must be computed from",
    r"Cast node .*: to=",
    r"give the missing sizes",  # an axis of length 0
]


def load_model(case):
    return case.model or onnx.load(Path(case.model_dir, "model.onnx"))


def load_data(case):
    """The inputs and the outputs."""
    sides = (
        case.data_sets[0]
        if case.model
        else [
            map(onnx.load_tensor, sorted(Path(case.model_dir).glob(f"*_0/{side}_*")))
            for side in ("input", "output")
        ]
    )
    return [
        [numpy_helper.to_array(v) if isinstance(v, TensorProto) else v for v in side]
        for side in sides
    ]


def is_candidate(case):
    graph = load_model(case).graph
    first = graph.input[0].type.tensor_type.elem_type if graph.input else None
    known = {node.op_type for node in graph.node} <= {*READERS, "Constant"}
    return known and first in (TensorProto.FLOAT, TensorProto.DOUBLE)


def run_case(case, path):
    model, ((x, *others), (expected, *_)) = load_model(case), load_data(case)
    for declared, values in zip(model.graph.input[1:], others, strict=False):  # bind the weights
        model.graph.initializer.append(numpy_helper.from_array(values, declared.name))
    onnx.save(model, path)
    try:
        imported = fnn.from_onnx(path, output=model.graph.output[0].name)
    except ValueError as error:
        if re.search("|".join(REASONS), str(error)):
            return "refused"
        raise
    y = imported.predict(x if x.ndim > 1 else x.reshape(1, -1))
    if len(y) == 1 and y.shape != expected.shape:  # the case leaves out the batch axis
        y = y[0].reshape(y.shape[1:] if expected.ndim else ())
    assert y.shape == expected.shape
    np.testing.assert_allclose(y, expected, case.rtol, case.atol)
    return "passed"


@pytest.mark.skipif(onnx.__version__ != "1.23.2", reason="the counts are those of onnx 1.23.2")
@pytest.mark.parametrize("kind", COUNTS)
def test_suite(kind, path):
    with warnings.catch_warnings():
        warnings.simplefilter("ignore")  # some cases overflow on purpose as they are made
        cases = list(filter(is_candidate, load_model_tests(kind=kind)))
    outcomes = Counter()
    for case in cases:
        print(case.name)  # the last one is shown on failure
        outcomes[run_case(case, path)] += 1
    assert (len(cases), outcomes["passed"]) == COUNTS[kind]
