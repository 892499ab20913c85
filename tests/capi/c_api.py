"""The C API through cffi, which reads fastnn.h itself, on the library that the package holds."""

import re
from pathlib import Path

import numpy as np
from cffi import FFI

from fastnn import _native

HEADER = (Path(__file__).parents[2] / "csrc/include/fastnn.h").read_text()
LIBRARY = next(Path(_native.__file__).parent.glob("libfastnn.*"))

ffi = FFI()
ffi.cdef(re.sub(r"(?ms)^#ifdef __cplusplus.*?^#endif|^#.*?$", "", HEADER))
lib = ffi.dlopen(str(LIBRARY))

DTYPES = {"float32": lib.FASTNN_FLOAT32, "float64": lib.FASTNN_FLOAT64, "uint8": lib.FASTNN_UINT8}


class CallError(Exception):
    def __init__(self, status):
        super().__init__(ffi.string(lib.fastnn_last_error()).decode())
        self.status = status


def call(name, *arguments):
    """fastnn_<name>. An array stands for its address, a dict for a struct and None for NULL."""
    function = getattr(lib, f"fastnn_{name}")

    def convert(value, kind):
        if isinstance(value, np.ndarray):
            return ffi.cast(kind, value.ctypes.data)
        if isinstance(value, dict):
            return ffi.new(kind, value)
        return ffi.NULL if value is None else value

    kinds = ffi.typeof(function).args
    if status := function(*(convert(*pair) for pair in zip(arguments, kinds, strict=True))):
        raise CallError(status)


def create(kind, name, *arguments):
    """A plan, model or context that frees itself."""
    handle = ffi.new(f"fastnn_{kind}**")
    call(name, *arguments, handle)
    return ffi.gc(handle[0], getattr(lib, f"fastnn_{kind}_free"))


def from_memory(content, device=lib.FASTNN_CPU):
    bytes_ = ffi.from_buffer(content)
    return create("model", "model_from_memory", bytes_, len(bytes_), device)


def describe(model):
    """(input shape, output shape, dtype)"""
    info = ffi.new("fastnn_model_info*")
    call("model_describe", model, info)
    shapes = [tuple(shape.axes[0 : shape.rank]) for shape in (info.input, info.output)]
    assert [info.input.size, info.output.size] == [np.prod(shape) for shape in shapes]
    return (*shapes, list(DTYPES)[info.dtype])


def run_model(model, x, **config):
    """The predictions and the Jacobians, from a new context."""
    inputs, outputs, dtype = describe(model)
    usual = {"x_dtype": DTYPES[x.dtype.name], "y_dtype": DTYPES[dtype], "rows": len(x)}
    context = create("context", "context_create", model, {**usual, "jacobian": 1, **config})
    y = np.full((len(x), *outputs), np.nan, dtype)
    jacobians = np.full((len(x), *outputs, *inputs), np.nan, dtype)
    call("predict", context, len(x), x, y)
    call("jacobian", context, len(x), x, jacobians)
    return y, jacobians


class Spaced:
    """A copy of an array with NaN between its rows, which a kernel must neither read nor write."""

    def __init__(self, values, gap):
        self.shape, self.size = values.shape, int(np.prod(values.shape[1:]))
        self.ld = self.size + gap
        self.memory = np.full((len(values), self.ld), np.nan, values.dtype)
        self.memory[:, : self.size] = values.reshape(len(values), self.size)

    @classmethod
    def like(cls, values, gap):
        """For an output. What it held before must not show in the result."""
        return cls(np.full_like(values, np.nan), gap)

    def __iter__(self):
        """The two arguments that stand for it."""
        return iter((self.memory, self.ld))

    def result(self):
        assert np.isnan(self.memory[:, self.size :]).all(), "a gap between rows was written"
        return self.memory[:, : self.size].reshape(self.shape)
