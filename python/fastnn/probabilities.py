"""Probabilities and class numbers, as the final activation or the stored loss defines them."""

from __future__ import annotations

import numpy as np

from .arrays import Array
from .engine import Engine
from .layers import Sigmoid
from .losses import ClassLoss, CrossEntropy
from .task import final_activation


def _link(engine: Engine) -> tuple[int, str]:
    """The value that holds the logits, and the node kind that turns them into probabilities."""
    graph, loss = engine.graph, engine.state.loss
    if (position := final_activation(graph.layers)) is not None:
        binary = isinstance(graph.layers[position], Sigmoid)
        return graph.starts[position], "Sigmoid" if binary else "Softmax"
    if isinstance(loss, ClassLoss):
        return engine.task(loss, ()).output, "Softmax" if type(loss) is CrossEntropy else "Sigmoid"
    raise ValueError(
        "the model's outputs are not known to be classes: fit it with cross_entropy or "
        "binary_cross_entropy, or end it in Softmax, LogSoftmax or Sigmoid"
    )


def probabilities(engine: Engine, x: Array) -> Array:
    logits, link = _link(engine)
    return engine.network.predict(x, 0, logits, link).reshape(len(x), *engine.shapes[-1])


def classes(engine: Engine, chances: Array) -> Array:
    """The likeliest class, or 0 or 1 for each yes-or-no output. A single output gives (n,)."""
    if (unknown := np.isnan(chances)).any():
        row = int(np.argwhere(unknown)[0, 0])
        raise ValueError(f"row {row} of x has no class: its output is NaN. Is the row finite?")
    if _link(engine)[1] == "Softmax":
        likeliest: Array = chances.argmax(axis=-1).astype(np.int64, copy=False)
        return likeliest
    decided = (chances > 0.5).astype(np.int64)
    return decided[..., 0] if chances.shape[-1] == 1 else decided
