"""Networks as plain data, in fastnn's terms, with the shapes and weights that follow from them."""

import math
from collections.abc import Iterator, Sequence
from dataclasses import dataclass, field
from typing import Any, TypeAlias

import numpy as np
from numpy.typing import NDArray

Array: TypeAlias = NDArray[Any]
Shape: TypeAlias = tuple[int, ...]


@dataclass(frozen=True)
class Spec:
    """A layer, loss or optimizer: the name of its fastnn class and the arguments."""

    kind: str
    options: dict[str, Any] = field(default_factory=dict)
    body: Sequence["Spec"] = ()  # the two branches of a Residual
    shortcut: Sequence["Spec"] = ()

    def __getitem__(self, option: str) -> Any:
        return self.options[option]

    @property
    def family(self) -> str:
        """The kind without its number of axes: "Conv" for Conv1d and Conv2d."""
        return self.kind.removesuffix("1d").removesuffix("2d")


def spec(kind: str, **options: Any) -> Spec:
    return Spec(kind, options)


@dataclass(frozen=True)
class Node:
    """A layer in its place. Shapes are those of one sample, channels last."""

    name: str
    layer: Spec
    input_shape: Shape
    output_shape: Shape
    body: Sequence["Node"]
    shortcut: Sequence["Node"]

    @property
    def weight_shape(self) -> Shape:
        """In fastnn's layout. Empty unless the layer is dense or a convolution."""
        layer, inputs, outputs = self.layer, self.input_shape[-1], self.output_shape[-1]
        if layer.family == "Dense":
            return (outputs, inputs)
        if layer.family not in ("Conv", "ConvTranspose"):
            return ()
        kernel = (layer["kernel_size"],) * (len(self.input_shape) - 1)
        first, last = (outputs, inputs) if layer.family == "Conv" else (inputs, outputs)
        return (first, *kernel, last // layer["groups"])

    @property
    def flops(self) -> int:
        """Of the direct product for one sample, counting a multiply-add as two."""
        grid = self.input_shape if self.layer.family == "ConvTranspose" else self.output_shape
        return 2 * math.prod(grid[:-1]) * math.prod(self.weight_shape) if self.weight_shape else 0


@dataclass(frozen=True)
class Network:
    input_shape: Shape
    layers: Sequence[Spec]

    @property
    def nodes(self) -> list[Node]:
        return _place(self.layers, self.input_shape, "")

    @property
    def output_shape(self) -> Shape:
        return self.nodes[-1].output_shape

    @property
    def is_dense(self) -> bool:
        return len(self.input_shape) == 1

    def flops(self, training: bool = False) -> int:
        """For one sample. Training adds both gradients, except that of the network's input."""
        products = [node.flops for node in walk(self.nodes) if node.flops]
        return 3 * sum(products) - products[0] if training else sum(products)

    def weights(self, seed: int = 0) -> dict[str, Array]:
        """Starting values for every library, under fastnn's names and in its layout."""
        rng = np.random.default_rng(seed)
        return {
            f"{node.name}.{name}": centre + spread * (2 * rng.random(shape, np.float32) - 1)
            for node in walk(self.nodes)
            for name, shape, centre, spread in _parameters(node)
        }

    def channels_first_weights(self, seed: int = 0) -> dict[str, Array]:
        """The same function for PyTorch and ONNX, whose Flatten orders its output differently."""
        weights = self.weights(seed)
        flattened = None
        for node in walk(self.nodes):
            if node.layer.kind == "Flatten":
                flattened = node.input_shape
            elif node.weight_shape:
                key = f"{node.name}.weight"
                unfolded = weights[key].reshape(-1, *(flattened or node.weight_shape[1:]))
                weights[key] = channels_first(unfolded)
                if flattened:
                    weights[key], flattened = weights[key].reshape(node.weight_shape), None
        return weights


def channels_first(array: Array) -> Array:
    return np.ascontiguousarray(np.moveaxis(array, -1, 1))


def channels_last(array: Array) -> Array:
    return np.moveaxis(array, 1, -1)


def walk(nodes: Sequence[Node]) -> Iterator[Node]:
    """Every node, those inside a Residual too."""
    for node in nodes:
        yield node
        yield from walk([*node.body, *node.shortcut])


def _place(layers: Sequence[Spec], shape: Shape, prefix: str) -> list[Node]:
    nodes = []
    for position, layer in enumerate(layers):
        name = f"{prefix}{position}"
        body = _place(layer.body, shape, f"{name}.")
        shortcut = _place(layer.shortcut, shape, f"{name}.shortcut.")
        output = body[-1].output_shape if body else _output_shape(layer, shape)
        nodes.append(Node(name, layer, shape, output, body, shortcut))
        shape = output
    return nodes


def _output_shape(layer: Spec, shape: Shape) -> Shape:
    *grid, channels = shape
    match layer.family:
        case "Dense":
            return (*grid, layer["units"])
        case "Conv" | "MaxPool" | "AvgPool":
            room = 2 * layer["padding"] - layer["kernel_size"]
            grid = [(size + room) // layer["stride"] + 1 for size in grid]
            return (*grid, layer.options.get("channels", channels))
        case "ConvTranspose":
            reach = layer["kernel_size"] - 2 * layer["padding"]
            return (*((size - 1) * layer["stride"] + reach for size in grid), layer["channels"])
        case "Upsample":
            return (*(size * layer["factor"] for size in grid), channels)
        case "GlobalAvgPool":
            return (channels,)
        case "Flatten":
            return (math.prod(shape),)
        case "Permute":
            return tuple(shape[axis] for axis in layer["axes"])
    return shape


def _parameters(node: Node) -> Iterator[tuple[str, Shape, float, float]]:
    """Name, shape, centre and half-width of each uniformly drawn parameter.

    None is all zeros or all ones, so a side that leaves one out fails the check.
    """
    per_channel = node.output_shape[-1:]
    if node.weight_shape:
        yield "weight", node.weight_shape, 0, math.sqrt(3 / math.prod(node.weight_shape[1:]))
        yield "bias", per_channel, 0, 0.05
    if node.layer.kind in ("BatchNorm", "LayerNorm"):
        yield "weight", per_channel, 1, 0.1
        yield "bias", per_channel, 0, 0.05
    if node.layer.kind == "BatchNorm":
        yield "running_mean", per_channel, 0, 0.05
        yield "running_var", per_channel, 1, 0.1
