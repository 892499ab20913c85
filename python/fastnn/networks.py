"""The ways to build a model."""

from __future__ import annotations

from collections.abc import Sequence
from typing import Any

import numpy as np

from . import arguments, arrays, devices
from .arrays import Array, Shape
from .engine import Engine
from .graph import Graph
from .layers import Dense, Layer, ReLU, Rescale
from .layers.base import layer_tuple
from .losses import MSE
from .model import Model


def _build(
    layers: tuple[Layer, ...],
    input_shape: Any,
    seed: int | None,
    gpu: devices.Gpu | None,
    dtype: Any,
    code: int | None = None,
) -> Engine:
    shape = arguments.wholes("input_shape (one sample's, without the batch axis)", input_shape)
    seed = arguments.random_seed(seed)
    return Engine(Graph(layers), shape, arguments.float_type(dtype), seed, code, gpu=gpu)


class Sequential(Model):
    """Layers applied one after another to samples of `input_shape`.

    `seed` fixes the first weights, the shuffles, dropout and augmentation; None draws one.
    `dtype` is "float32" or "float64". `device` and `precision` are those of `to`.
    """

    def __init__(
        self,
        *layers: Layer,
        input_shape: int | Sequence[int],
        seed: int | None = None,
        device: str = "cpu",
        dtype: Any = "float32",
        precision: str = "full",
    ) -> None:
        gpu = devices.find(device, precision)
        self._engine = _build(layer_tuple("layers", layers), input_shape, seed, gpu, dtype)


class MLP(Sequential):
    """Dense layers of the `hidden` widths, each followed by ReLU, then a linear output layer."""

    _kind = "MLP"

    def __init__(
        self,
        inputs: int,
        hidden: int | Sequence[int],
        outputs: int,
        *,
        seed: int | None = None,
        device: str = "cpu",
        dtype: Any = "float32",
        precision: str = "full",
    ) -> None:
        widths = arguments.wholes("hidden", hidden)
        layers = [layer for width in widths for layer in (Dense(width), ReLU())]
        layers.append(Dense(arguments.whole("outputs", outputs)))
        shape = arguments.whole("inputs", inputs)
        super().__init__(
            *layers, input_shape=shape, seed=seed, device=device, dtype=dtype, precision=precision
        )


class AutoEncoder(Model):
    """decoder(encoder(x)), trained to give back x: `fit(x)`, or `fit(noisy, clean)` to denoise.

    The loss defaults to "mse". If the encoder starts with a `Rescale`, its inverse is added after
    the decoder: the loss is computed in the scaled units, and the output is in the data's.
    """

    _kind = "AutoEncoder"

    def __init__(
        self,
        encoder: Sequence[Layer],
        decoder: Sequence[Layer],
        *,
        input_shape: int | Sequence[int],
        seed: int | None = None,
        device: str = "cpu",
        dtype: Any = "float32",
        precision: str = "full",
    ) -> None:
        encoder, decoder = layer_tuple("encoder", encoder), layer_tuple("decoder", decoder)
        if not encoder or not decoder:
            raise ValueError("encoder and decoder each need at least one layer")
        first, last = encoder[0], decoder[-1]
        if isinstance(first, Rescale) and not (isinstance(last, Rescale) and last.to_targets):
            decoder = (*decoder, Rescale(*first._inverse(), to_targets=True))
        gpu = devices.find(device, precision)
        self._engine = _build((*encoder, *decoder), input_shape, seed, gpu, dtype, len(encoder))
        self._engine.state = self._engine.state._replace(loss=MSE())
        if self.output_shape != self.input_shape:
            raise ValueError(
                f"the decoder gives shape {self.output_shape}, expected the input's, "
                f"{self.input_shape}. Change its last layers, or end it in a Reshape"
            )

    @property
    def _code(self) -> int:
        """The value between encoder and decoder."""
        return self._engine.graph.starts[self._engine.code or 0]

    @property
    def code_shape(self) -> Shape:
        return self._engine.shapes[self._code]

    def encode(self, x: Any) -> Array:
        """(n, *input_shape) -> (n, *code_shape)."""
        return self._engine.network.predict(self._engine.inputs(x), 0, self._code)

    def decode(self, code: Any) -> Array:
        """(n, *code_shape) -> (n, *input_shape), in the data's units."""
        code = arrays.inputs(code, self.code_shape, name="code", gpu=self._engine.gpu)
        return self._engine.network.predict(code, self._code)

    def reconstruction_error(self, x: Any) -> Array:
        """The mean squared error of each sample, in the data's units: (n,)."""
        x = self._engine.inputs(x)
        errors = devices.empty_beside(x, (len(x),), self.dtype)
        for rows in arrays.chunks(x, elements=2**20):
            difference = x[rows].astype(np.float64, order="C") - self._engine.network.predict(
                x[rows]
            )
            errors[rows] = np.square(difference).reshape(len(difference), -1).mean(axis=1)
        return errors
