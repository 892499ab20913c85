"""NumPy: its own BLAS, and dense networks as one would write them by hand."""

from functools import partial, singledispatch

import numpy as np

from benchmarks import tasks
from benchmarks.description import Array
from benchmarks.libraries import Forms, call_form


@singledispatch
def forms(task: tasks.Task) -> Forms:
    raise NotImplementedError(type(task).__name__)


@forms.register
def _matmul(task: tasks.Matmul) -> Forms:
    a, b = task.operands()
    return {
        "matmul": lambda: call_form(partial(np.matmul, a, b)),
        "dot": lambda: call_form(partial(a.dot, b)),
    }


@forms.register
def _relu(task: tasks.Relu) -> Forms:
    x = task.inputs()
    # Against an array of zeros NumPy takes a vector loop that it does not have for a scalar.
    zeros = {"scalar": np.float32(0), "array": np.zeros_like(x)}
    return {name: partial(call_form, partial(np.maximum, x, zero)) for name, zero in zeros.items()}


@forms.register
def _predict_dense(task: tasks.Predict) -> Forms:
    weights, inputs, zero = task.network.weights(), task.inputs(), np.float32(0)
    layers = [
        (weights[f"{node.name}.weight"].T.copy(), weights[f"{node.name}.bias"])
        if node.layer.kind != "ReLU"
        else None
        for node in task.network.nodes
    ]

    def predict() -> Array:
        x = inputs
        for layer in layers:
            if layer:
                x = x.dot(layer[0])
                x += layer[1]
            else:
                np.maximum(x, zero, out=x)
        return x

    return {"dot": lambda: call_form(predict)}
