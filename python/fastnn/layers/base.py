"""What all layers share."""

from __future__ import annotations

from collections.abc import Iterable
from typing import Any, TypeAlias

from .. import _native
from ..arguments import choice, is_sequence, whole, wholes
from ..description import Description

PerAxis: TypeAlias = int | tuple[int, ...] | list[int]
Padding: TypeAlias = int | str | tuple[Any, ...] | list[Any]


class Layer(Description):
    """An immutable description of one step of a network. The model owns its weights.

    Shapes in the docstrings are those of one sample, channels last.
    """

    _advice = "Layers infer their input size and act on channels-last arrays."

    def _node(self, name: str, inputs: Iterable[int]) -> _native.Node:
        options = self._options()
        if isinstance(options.get("padding"), tuple):
            options["padding"] = [cells for pair in options["padding"] for cells in pair]
        return _native.Node(type(self).__name__, name, list(inputs), options)

    def _options(self) -> dict[str, Any]:
        return dict(vars(self))


def layer_tuple(name: str, layers: Any) -> tuple[Layer, ...]:
    if isinstance(layers, Layer):
        return (layers,)
    if not isinstance(layers, Iterable):
        raise TypeError(f"{name} must be a list of layers, got {layers!r}")
    entries = tuple(layers)
    for position, layer in enumerate(entries):
        if isinstance(layer, Layer):
            continue
        cure = ""
        if isinstance(layer, type) and issubclass(layer, Layer):
            cure = f"; write {layer.__name__}() with its parentheses"
        elif isinstance(layer, (list, tuple)):
            cure = "; unpack a list of layers with *"
        raise TypeError(f"entry {position} of {name} must be a layer, got {layer!r}{cure}")
    return entries


def check_padding(padding: Any, axes: int) -> Padding:
    """A word, one number, or a (before, after) pair for each axis."""
    if isinstance(padding, str):
        return choice("padding", padding, ("valid", "same", "causal"))
    if not is_sequence(padding):
        return whole("padding", padding, 0)
    entries = [padding] if axes == 1 and len(padding) == 2 else padding  # a bare pair, in 1-D
    pairs = [wholes("padding", e if is_sequence(e) else (e, e), 0) for e in entries]
    if [len(pair) for pair in pairs] != [2] * axes:
        raise ValueError(
            f"padding needs an integer or a (before, after) pair for each of {axes} spatial "
            f"axes, got {padding!r}"
        )
    return tuple(pairs)
