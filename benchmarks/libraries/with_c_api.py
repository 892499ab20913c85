"""fastnn through its C API, from the loops of c_loops.cpp and into buffers that are kept."""

import subprocess
from collections.abc import Sequence
from ctypes import CDLL, byref, c_char_p, c_int64, c_void_p
from functools import cache, singledispatch
from pathlib import Path
from typing import Any

import numpy as np

from benchmarks import tasks
from benchmarks.description import Array, Network, Shape
from benchmarks.libraries import CACHE, ROOT, Form, Forms
from benchmarks.libraries.with_fastnn import build_model
from fastnn import _native

_WORK_IN_A_LOOP = 1e7  # FLOP or elements: enough to hide the one call from Python


@cache
def _loops() -> CDLL:
    """It gives access to the library that it links, too."""
    source, binary = Path(__file__).with_name("c_loops.cpp"), CACHE / "c_loops.so"
    folder = Path(_native.__file__).parent
    flags = f"-I{ROOT}/csrc/include", f"-L{folder}", f"-Wl,-rpath,{folder}", "-lfastnn"
    subprocess.run(["c++", "-O2", "-shared", "-fPIC", source, "-o", binary, *flags], check=True)
    loops = CDLL(str(binary))
    loops.fastnn_last_error.restype = c_char_p
    return loops


def _check(status: int) -> None:
    if status:
        raise RuntimeError(_loops().fastnn_last_error().decode())


def _form(name: str, work: int, given: Sequence[Any], outputs: Sequence[Shape]) -> Form:
    results = [np.empty(shape, np.float32) for shape in outputs]
    calls, loop = max(1, int(_WORK_IN_A_LOOP / work)), _loops()[name]
    # A pointer from `data_as` keeps its array alive.
    arguments = [
        value.ctypes.data_as(c_void_p) if isinstance(value, np.ndarray) else c_int64(value)
        for value in (calls, *given, *results)
    ]

    def run() -> list[Array]:
        _check(loop(*arguments))
        return results

    return Form(run, run, calls)


def _conv_shape(network: Network) -> Array:
    """The fields of a fastnn_conv_shape, which are all int64."""
    layer = network.layers[0]
    pairs = [layer["kernel_size"], layer["stride"], 1, layer["padding"], layer["padding"]]
    fields = *network.input_shape, *np.repeat(pairs, 2), layer["channels"], layer["groups"]
    return np.array(fields, np.int64)


@singledispatch
def _build(task: tasks.Task) -> Form:
    raise NotImplementedError(type(task).__name__)


def forms(task: tasks.Task) -> Forms:
    return {"C API": lambda: _build(task)}


@_build.register
def _matmul(task: tasks.Matmul) -> Form:
    given = task.m, task.k, task.n, *task.operands()
    return _form("matmul", task.flops, given, [(task.m, task.n)])


@_build.register
def _relu(task: tasks.Relu) -> Form:
    return _form("relu", task.size, (task.size, task.inputs()), [(task.size,)])


@_build.register
def _convolve(task: tasks.Convolve) -> Form:
    network, weights = task.network, task.network.weights()
    given = _conv_shape(network), task.batch, task.inputs(), weights["0.weight"], weights["0.bias"]
    return _form("conv", task.flops, given, [(task.batch, *network.output_shape)])


@_build.register
def _convolve_backward(task: tasks.ConvolveBackward) -> Form:
    x, weight = task.inputs(), task.network.weights()["0.weight"]
    given = _conv_shape(task.network), task.batch, task.output_gradient(), x, weight
    return _form("conv_backward", task.flops, given, [x.shape, weight.shape, weight.shape[:1]])


@_build.register
def _predict(task: tasks.PredictFromC) -> Form:
    path, model, context = CACHE / "model.fnn", c_void_p(), c_void_p()
    build_model(task.network).export(path)
    _check(_loops().fastnn_model_load(bytes(path), 0, byref(model)))
    _check(_loops().fastnn_context_create(model, None, byref(context)))
    _loops().fastnn_model_free(model)
    given = context.value, task.inputs()
    return _form("predict", task.flops, given, [(1, *task.network.output_shape)])
