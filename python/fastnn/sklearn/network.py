"""An estimator's fastnn model, and its weights in scikit-learn's layout."""

from __future__ import annotations

import math
from collections.abc import Iterator, Sequence
from itertools import pairwise
from typing import Any, NamedTuple

import numpy as np
from scipy.sparse import issparse

from ..arrays import Array, Columns
from ..layers import Dense, Dropout, Layer, ReLU, Sigmoid, Softmax, Tanh
from ..networks import Sequential

# A sparse matrix is made dense this many elements at a time.
CHUNK = 2**22

_ACTIVATIONS: dict[str, tuple[Layer, ...]] = {
    "identity": (),
    "logistic": (Sigmoid(),),
    "tanh": (Tanh(),),
    "relu": (ReLU(),),
    "softmax": (Softmax(),),
    "exp": (),  # no layer does this; the regressor applies it
}


class Weights(NamedTuple):
    coefs: list[Array]  # (inputs, outputs) each
    intercepts: list[Array]

    def arrays(self) -> list[Array]:
        return [*self.coefs, *self.intercepts]


class Design(NamedTuple):
    """All that a model is built from. An equal one lets a fit keep the model that it has."""

    widths: tuple[int, ...]  # of the input, the hidden layers and the output
    activation: str
    out_activation: str
    dropout: float
    dtype: str
    device: str

    def layers(self) -> Iterator[Layer]:
        for width in self.widths[1:-1]:
            yield from (Dense(width), *_ACTIVATIONS[self.activation])
            if self.dropout:
                yield Dropout(self.dropout)
        yield from (Dense(self.widths[-1]), *_ACTIVATIONS[self.out_activation])

    def draw_weights(self, random: np.random.RandomState) -> Weights:
        """The numbers that scikit-learn draws, so that one `random_state` starts both alike."""
        weights = Weights([], [])
        for inputs, outputs in pairwise(self.widths):
            bound = np.sqrt((2 if self.activation == "logistic" else 6) / (inputs + outputs))
            weights.coefs.append(random.uniform(-bound, bound, (inputs, outputs)))
            weights.intercepts.append(random.uniform(-bound, bound, outputs))
        return weights


class Network:
    """The model owns the weights. Users get copies, which are watched for edits until a fit."""

    def __init__(
        self, design: Design, weights: Weights, seed: int, columns: Columns | None
    ) -> None:
        self.design = design
        self._model = model = Sequential(
            *design.layers(),
            input_shape=design.widths[0],
            seed=seed,
            device=design.device,
            dtype=design.dtype,
        )
        model._engine.state = model._engine.state._replace(columns=columns)
        self._dense = [i for i, layer in enumerate(model.layers) if isinstance(layer, Dense)]
        self._lent: Weights | None = None
        self._as_lent: list[Array] = []
        self.write(weights)

    @property
    def model(self) -> Sequential:
        """With any edits to the lent weights applied."""
        if self._lent is not None and not _same(self._lent.arrays(), self._as_lent):
            self.write(self._lent)
            self._as_lent = [np.array(values) for values in self._lent.arrays()]
        return self._model

    def lend(self) -> Weights:
        if self._lent is None:
            self._as_lent = self.read().arrays()
            self._lent = self.read()
        return self._lent

    def recall(self) -> None:
        """Apply the edits and stop watching, since the model is about to learn."""
        self._model, self._lent, self._as_lent = self.model, None, []

    def read(self) -> Weights:
        return self.arranged(self._model.get_weights())

    def arranged(self, named: dict[str, Array]) -> Weights:
        """From the model's names and layout."""
        coefs = [named[f"{position}.weight"].T for position in self._dense]
        return Weights(coefs, [named[f"{position}.bias"] for position in self._dense])

    def write(self, weights: Weights) -> None:
        shapes = list(pairwise(self.design.widths))
        for name, given, expected in (
            ("coefs_", weights.coefs, shapes),
            ("intercepts_", weights.intercepts, [shape[1:] for shape in shapes]),
        ):
            if (found := [np.shape(values) for values in given]) != expected:
                raise ValueError(f"{name} has the shapes {found}, expected {expected}")
        named: dict[str, Array] = {}
        for position, coef, intercept in zip(self._dense, *weights, strict=True):
            named |= {f"{position}.weight": np.transpose(coef), f"{position}.bias": intercept}
        self._model.set_weights(named)

    def outputs(self, x: Any, hidden_layer: int | None = None) -> Array:
        """Those of the last layer, or of a hidden one after its activation."""
        engine, first = self.model._engine, 0
        if issparse(x := dense_if_small(x)):
            coefs, intercepts = self.read()
            x, first = x @ coefs[0] + intercepts[0], 1  # SciPy skips the zeros
        last = -1 if hidden_layer is None else self._dense[1:][hidden_layer]
        return engine.network.predict(x, first, last)


def dense_if_small(x: Any) -> Any:
    return x.toarray() if issparse(x) and math.prod(x.shape) <= CHUNK else x


def _same(first: Sequence[Array], second: Sequence[Array]) -> bool:
    return len(first) == len(second) and all(map(np.array_equal, first, second))
