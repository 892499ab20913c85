"""Layers with their weights as the importer collects them, and their assembly into a model's."""

from __future__ import annotations

import math
from collections.abc import Mapping, Sequence
from dataclasses import dataclass, field, replace

import numpy as np

from .. import _native
from ..arrays import Array, Shape
from ..layers import (
    BatchNorm,
    Dense,
    Dropout,
    Flatten,
    Layer,
    LayerNorm,
    Permute,
    Rescale,
    Reshape,
    Residual,
)
from ..layers.activations import Activation
from ..layers.linear import Linear


@dataclass(eq=False)
class Step:
    """A layer and the step before it. The first step is the model's input, and holds no layer."""

    shape: Shape  # of one sample of the output
    layer: Layer | None = None
    weights: Mapping[str, Array] = field(default_factory=dict)
    before: Step | None = field(default=None, repr=False)
    branches: Sequence[Sequence[Step]] = ()  # of a sum, in place of a layer
    in_branch: bool = False
    moves: dict[Layer, Step] = field(default_factory=dict, repr=False)

    def then(self, layer: Layer, **weights: Array) -> Step:
        alone = _native.Network([layer._node("", [0])], self.shape, "float32", 0, blank=True)
        for parameter in alone.parameters:
            name, expected = parameter.name.rpartition(".")[2], tuple(parameter.shape)
            if weights[name].shape != expected:
                raise ValueError(
                    f"its {name} does not fit: {layer!r} on samples of shape {self.shape} needs "
                    f"shape {expected}, got {weights[name].shape} (all channels-last)"
                )
        return Step(tuple(alone.shapes[-1]), layer, weights, self)

    def moved(self, layer: Layer) -> Step:
        """`then` for a change of layout, which all branches that need it share."""
        if layer not in self.moves:
            self.moves[layer] = self.then(layer)
        return self.moves[layer]

    def reshaped(self, shape: Shape) -> Step:
        return self if shape == self.shape else self.moved(_reshape(shape))

    def path(self) -> list[Step]:
        """All steps from the input to this one."""
        steps = [self]
        while before := steps[-1].before:
            steps.append(before)
        return steps[::-1]

    def plus(self, other: Step) -> Step:
        """The sum of two values of one shape, as the branches from the last step they share."""
        if other is self:
            return self.then(Rescale(2))
        paths = self.path(), other.path()
        shared = sum(a is b for a, b in zip(*paths, strict=False))
        branches = sorted((path[shared:] for path in paths), key=len, reverse=True)
        for step in (*branches[0], *branches[1]):
            if step.in_branch and (step.weights or step.branches):
                raise ValueError("its skip connection crosses another; they may only nest")
            step.in_branch = True
        return Step(self.shape, before=paths[0][shared - 1], branches=branches)


def _reshape(shape: Shape) -> Layer:
    return Flatten() if len(shape) == 1 else Reshape(shape)


def assemble(steps: Sequence[Step], prefix: str = "") -> tuple[list[Layer], dict[str, Array]]:
    """The layers of a sequence, and their weights by position."""
    layers: list[Layer] = []
    weights: dict[str, Array] = {}
    for position, step in enumerate(_shortened(steps)):
        name = f"{prefix}{position}."
        if step.layer is None:
            body, body_weights = assemble(step.branches[0], name)
            shortcut, shortcut_weights = assemble(step.branches[1], f"{name}shortcut.")
            layers.append(Residual(*body, shortcut=shortcut))
            weights |= body_weights | shortcut_weights
        else:
            layers.append(step.layer)
            weights |= {name + key: values for key, values in step.weights.items()}
    return layers, weights


def _shortened(steps: Sequence[Step]) -> list[Step]:
    """The same function in fewer layers, wherever earlier ones can take over a layer's work."""
    kept: list[Step] = []
    for step in steps:
        if kept and (merged := _merged(kept[-1], step)):
            kept[-1] = merged
        elif reordered := _dense_in_order(kept, step):
            kept[-len(reordered) :] = reordered
        else:
            kept.append(step)
    return kept


def _merged(first: Step, second: Step) -> Step | None:
    match first.layer, second.layer:
        case Linear(bias=False) as linear, Rescale(scale=1.0, offset=offset):
            layer = type(linear)(**vars(linear) | {"bias": True})
            bias = np.broadcast_to(offset, first.shape[-1])
            return replace(first, layer=layer, weights={**first.weights, "bias": bias})
        case Rescale() as inner, Rescale() as outer:
            scale = np.asarray(outer.scale)
            return replace(
                first, layer=Rescale(scale * inner.scale, scale * inner.offset + outer.offset)
            )
        case Reshape() | Flatten(), Reshape() | Flatten():
            return second
    return None


def _dense_in_order(kept: Sequence[Step], step: Step) -> list[Step]:
    """A new end for `kept`, if `step` permutes a dense layer's outputs: its rows move instead."""
    if not (isinstance(step.layer, Permute) and kept and isinstance(kept[-1].layer, Reshape)):
        return []
    start = len(kept) - 2
    while start >= 0 and isinstance(
        kept[start].layer, Activation | Dropout | BatchNorm | LayerNorm
    ):
        start -= 1
    if start < 0 or not isinstance(kept[start].layer, Dense) or len(kept[start].shape) > 1:
        return []
    rows = np.arange(math.prod(step.shape)).reshape(kept[-1].shape).transpose(step.layer.axes)
    reordered = [
        replace(old, weights={name: values[rows.ravel()] for name, values in old.weights.items()})
        for old in kept[start:-1]
    ]
    return [*reordered, replace(step, layer=_reshape(step.shape))]
