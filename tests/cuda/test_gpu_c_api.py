"""The C API on device pointers, with the caller's stream and no allocator."""

from importlib import import_module
from pathlib import Path

import numpy as np
import pytest

import fastnn as fnn
from on_gpu import new_stream, to_gpu
from reference.checks import assert_close, assert_exact, integers, reals

pytestmark = pytest.mark.cuda


@pytest.fixture
def c(monkeypatch):
    pytest.importorskip("cffi")
    monkeypatch.syspath_prepend(Path(__file__).parents[1] / "capi")
    return import_module("c_api")


def address(c, array):
    return c.ffi.cast("void*", array.data.ptr)


def test_matmul_with_gaps_on_a_stream(c, rng):
    a, b = integers(rng, (5, 9), "float32"), integers(rng, (7, 6), "float32")
    with new_stream() as stream:
        left, right, out = to_gpu(a), to_gpu(b), to_gpu(np.full((5, 8), np.nan, "float32"))
        options = {"device": c.lib.FASTNN_CUDA, "stream": c.ffi.cast("void*", stream.ptr)}
        product = c.DTYPES["float32"], c.lib.FASTNN_AS_IS, c.lib.FASTNN_AS_IS, 5, 6, 7
        operands = [address(c, left), 9, address(c, right), 6, address(c, out), 8]
        c.call("matmul", *product, *operands, options)
        expected = np.pad(a[:, :7] @ b, [(0, 0), (0, 2)], constant_values=np.nan)
        assert_exact(out.get(), expected)

        operands[0] = a
        with pytest.raises(c.CallError, match="an operand is in host memory"):
            c.call("matmul", *product, *operands, options)


def test_an_exported_model(c, rng, tmp_path):
    layers = [fnn.Rescale(0.5), fnn.Conv1d(4, 3), fnn.BatchNorm(), fnn.Flatten(), fnn.Dense(3)]
    model = fnn.Sequential(*layers, input_shape=(6, 2), seed=0, device="cuda")
    model.export(path := tmp_path / "model.fnn")
    loaded = c.from_memory(path.read_bytes(), c.lib.FASTNN_CUDA)
    x = reals(rng, (5, 6, 2), "float32")
    with new_stream() as stream:
        config = {"rows": 2, "jacobian": 1, "stream": c.ffi.cast("void*", stream.ptr)}
        context, inputs = c.create("context", "context_create", loaded, config), to_gpu(x)
        for name in ("predict", "jacobian"):
            expected = getattr(model.to("cpu"), name)(x)
            out = to_gpu(np.full_like(expected, np.nan))
            c.call(name, context, len(x), address(c, inputs), address(c, out))
            assert_close(out.get(), expected)
