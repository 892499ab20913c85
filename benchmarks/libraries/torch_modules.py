"""Descriptions as PyTorch modules, losses and optimizers."""

from collections.abc import Callable, Iterable, Sequence

import torch
from torch import Tensor, nn
from torch.nn import functional

from benchmarks.description import Network, Node, Spec


class Formula(nn.Module):
    def __init__(self, function: Callable[[Tensor], Tensor]) -> None:
        super().__init__()
        self.forward = function


class Residual(nn.Module):
    def __init__(self, node: Node) -> None:
        super().__init__()
        self.body = list(map(_layer, node.body))
        for position, layer in enumerate(self.body):  # gives the weights fastnn's names
            self.add_module(str(position), layer)
        self.shortcut = _sequence(node.shortcut)

    def forward(self, x: Tensor) -> Tensor:
        y = x
        for layer in self.body:
            y = layer(y)
        return y + self.shortcut(x)


def model(network: Network, seed: int = 0) -> nn.Sequential:
    """The network with its starting weights, taking and giving channels on axis 1."""
    module = _sequence(network.nodes)
    weights = network.channels_first_weights(seed)
    module.load_state_dict({name: torch.from_numpy(value) for name, value in weights.items()})
    return module


def skeleton(network: Network) -> nn.Sequential:
    """The network without storage, for weights that a file will bring."""
    with torch.device("meta"):
        return _sequence(network.nodes)


def loss(description: Spec) -> nn.Module:
    classes = {
        "MSE": nn.MSELoss,
        "MAE": nn.L1Loss,
        "Huber": nn.HuberLoss,
        "CrossEntropy": nn.CrossEntropyLoss,
        "BinaryCrossEntropy": nn.BCEWithLogitsLoss,
    }
    return classes[description.kind](**description.options)


def update(description: Spec, parameters: Iterable[Tensor]) -> Callable[[Tensor], None]:
    """From a loss to updated parameters, through the fused optimizer."""
    parameters, options = list(parameters), dict(description.options)
    clip_norm, clip_value = options.pop("clip_norm", None), options.pop("clip_value", None)
    optimizer = getattr(torch.optim, description.kind)(parameters, **options, fused=True)

    def step(value: Tensor) -> None:
        for parameter in parameters:  # zero_grad, less its profiling hooks
            parameter.grad = None
        value.backward()
        if clip_norm:
            nn.utils.clip_grad_norm_(parameters, clip_norm, foreach=True)
        if clip_value:
            nn.utils.clip_grad_value_(parameters, clip_value, foreach=True)
        optimizer.step()

    return step


def _sequence(nodes: Sequence[Node]) -> nn.Sequential:
    return nn.Sequential(*map(_layer, nodes))


def _layer(node: Node) -> nn.Module:
    layer, channels, axes = node.layer, node.input_shape[-1], len(node.input_shape) - 1
    options = dict(layer.options)
    match layer.family:
        case "Dense":
            return nn.Linear(channels, layer["units"])
        case "Conv" | "ConvTranspose":
            return getattr(nn, layer.kind)(channels, options.pop("channels"), **options)
        case "ReLU":
            return nn.ReLU(inplace=True)
        case "BatchNorm":
            return nn.BatchNorm2d(channels) if axes == 2 else nn.BatchNorm1d(channels)
        case "LayerNorm":
            return nn.LayerNorm(channels)
        case "Softmax" | "LogSoftmax":
            return getattr(nn, layer.kind)(dim=1)
        case "Dropout":
            return nn.Dropout(layer["rate"])
        case "Upsample":
            return nn.Upsample(scale_factor=layer["factor"])
        case "GlobalAvgPool":
            average = nn.AdaptiveAvgPool2d(1) if axes == 2 else nn.AdaptiveAvgPool1d(1)
            return nn.Sequential(average, nn.Flatten())
        case "Permute":
            order = (0, *(axis + 1 for axis in layer["axes"]))
            return Formula(lambda x: x.movedim(1, -1).permute(order).movedim(-1, 1))
        case "Rescale":
            return Formula(lambda x: x * layer["scale"])
        case "RandomFlip":
            return Formula(lambda x: torch.where(torch.rand(len(x), 1, 1, 1) < 0.5, x.flip(3), x))
        case "RandomShift":
            return Formula(lambda x: _shift(x, layer["max_shift"]))
        case "Residual":
            return Residual(node)
    return getattr(nn, layer.kind)(**options)


def _shift(x: Tensor, reach: int) -> Tensor:
    """Move each image by its own offset, with one gather for the whole batch."""
    count, _, height, width = x.shape
    windows = functional.pad(x, (reach,) * 4).unfold(2, height, 1).unfold(3, width, 1)
    down, across = torch.randint(2 * reach + 1, (2, count))
    return windows[torch.arange(count), :, down, across]
