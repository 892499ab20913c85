"""The C API with device pointers and the caller's stream."""

from pathlib import Path

import numpy as np
import pytest
from c_api import DTYPES, CallError, Spaced, call, create, ffi, from_memory, lib

from on_gpu import new_stream, to_gpu
from reference import kernels
from reference.checks import assert_close, assert_exact, integers, reals

pytestmark = pytest.mark.cuda

SAVED = Path(__file__).parent / "saved"


@pytest.fixture
def options():
    """Results are fetched through this stream alone, so work on another would be missed."""
    with new_stream() as stream:
        yield {"device": lib.FASTNN_CUDA, "stream": ffi.cast("void*", stream.ptr)}


class OnGpu:
    """An array on the GPU with gaps between its rows, or with none."""

    def __init__(self, values, gap=0):
        self.host = Spaced(values, gap)
        self.memory, self.ld = to_gpu(self.host.memory), self.host.ld
        self.pointer = ffi.cast("void*", self.memory.data.ptr)

    @classmethod
    def like(cls, values, gap=0):
        return cls(np.full_like(values, np.nan), gap)

    def __iter__(self):
        return iter((self.pointer, self.ld))

    def result(self):
        self.host.memory = self.memory.get()
        return self.host.result()


def test_matmul_and_relu(rng, dtype, options):
    a, b = integers(rng, (9, 20), dtype), integers(rng, (7, 20), dtype)
    left, right, c = OnGpu(a, 3), OnGpu(b, 1), OnGpu.like(a @ b.T, 5)
    call("matmul", DTYPES[dtype], 0, 1, 9, 7, 20, *left, *right, *c, options)
    call("relu", DTYPES[dtype], 9, 7, *c, *c, options)
    assert_exact(c.result(), kernels.relu(a @ b.T))


def test_conv_with_its_gradients_and_its_plan(rng, dtype, options):
    shapes = [(3, 6, 5, 4), (7, 3, 2, 4), (7,), (3, 4, 4, 7)]
    x, weight, bias, dy = (reals(rng, shape, dtype) for shape in shapes)
    window = {"height": 6, "width": 5, "channels": 4, "kernel": (3, 2)}
    head = DTYPES[dtype], {"window": window, "out_channels": 7}
    source, slopes, weights, biases = OnGpu(x, 3), OnGpu(dy, 1), OnGpu(weight), OnGpu(bias)
    y, planned, dx = OnGpu.like(dy, 2), OnGpu.like(dy, 2), OnGpu.like(x, 5)
    dweight, dbias = OnGpu.like(weight), OnGpu.like(bias)

    call("conv", *head, 3, *source, weights.pointer, biases.pointer, *y, options)
    gradients = *dx, dweight.pointer, dbias.pointer
    call("conv_backward", *head, 3, *slopes, *source, weights.pointer, *gradients, options)
    config = {"rows": 2, "ldx": source.ld, "ldy": planned.ld, "relu": 1, "options": options}
    plan = create("plan", "plan_conv", *head, weights.pointer, biases.pointer, config)
    call("plan_run", plan, 3, source.pointer, planned.pointer)

    output = kernels.conv(x, weight, bias)
    expected = [kernels.relu(output), output, *kernels.conv_backward(dy, x, weight)]
    for actual, wanted in zip([planned, y, dx, dweight, dbias], expected, strict=True):
        assert_close(actual.result(), wanted)


def test_a_model_gives_predictions_and_jacobians(options):
    model = from_memory((SAVED / "version-1.fnn").read_bytes(), lib.FASTNN_CUDA)
    with np.load(SAVED / "version-1.npz") as saved:
        x, y, jacobians = (saved[name].astype(np.float32) for name in ("x", "y", "jacobians"))
    source, output, slopes = OnGpu(x, 3), OnGpu.like(y, 1), OnGpu.like(jacobians)
    config = {"rows": 2, "ldx": source.ld, "ldy": output.ld, "jacobian": 1}
    context = create("context", "context_create", model, config | {"stream": options["stream"]})
    call("jacobian", context, len(x), source.pointer, slopes.pointer)
    call("predict", context, len(x), source.pointer, output.pointer)
    assert_close(output.result(), y)
    assert_close(slopes.result(), jacobians)


def test_host_memory_and_a_missing_gpu_are_refused(options):
    x = np.ones(4, np.float32)
    with pytest.raises(CallError, match="host memory"):
        call("relu", lib.FASTNN_FLOAT32, 1, 4, x, 0, x, 0, options)
    with pytest.raises(CallError, match="there is no GPU 99"):
        call("relu", lib.FASTNN_FLOAT32, 1, 4, x, 0, x, 0, {"device": lib.FASTNN_CUDA + 99})
