"""A reference network's description, run by PyTorch's own functions, autograd and optimizers."""

import numpy as np
import torch
from torch.nn import functional

from reference import kernels, losses
from reference import layers as nn
from reference.network import Network

ACTIVATIONS = {
    nn.ReLU: functional.relu,
    nn.LeakyReLU: functional.leaky_relu,
    nn.Sigmoid: torch.sigmoid,
    nn.Tanh: torch.tanh,
    nn.GELU: functional.gelu,
    nn.SiLU: functional.silu,
    nn.ELU: functional.elu,
    nn.Softplus: functional.softplus,
    nn.Softmax: lambda x: x.softmax(-1),
    nn.LogSoftmax: lambda x: x.log_softmax(-1),
}


def pad(x, pairs, value=0.0):
    return functional.pad(x, [int(side) for pair in reversed(pairs) for side in pair], value=value)


def run_spatial(layer, x, weight, bias):
    """On channels-first arrays. PyTorch pads both sides alike, so padding is a step of its own."""
    sizes, suffix = x.shape[2:], f"{x.ndim - 2}d"
    match layer:
        case nn.ConvTranspose(stride=stride, dilation=dilation, groups=groups):
            windows = layer.mirrored_windows(sizes)
            convolve = getattr(functional, "conv_transpose" + suffix)
            y = convolve(x, weight, stride=stride, dilation=dilation, groups=groups)
            axes = zip(windows.padding, windows.sizes, y.shape[2:], strict=True)
            y = pad(y, [(-before, size + before - full) for (before, _), size, full in axes])
            return y if bias is None else y + bias.reshape(-1, *[1] * len(sizes))
        case nn.Conv(stride=stride, dilation=dilation):
            windows = kernels.Windows(sizes, layer.kernel_size, stride, layer.padding, dilation)
            convolve = getattr(functional, "conv" + suffix)
            return convolve(pad(x, windows.padding), weight, bias, **layer.geometry(0))
        case nn.Pool():
            windows = kernels.pool_windows(x.movedim(1, -1), *layer.window)
            name, fill = ("max", -np.inf) if isinstance(layer, nn.MaxPool) else ("avg", 0.0)
            pool = getattr(functional, f"{name}_pool{suffix}")
            return pool(pad(x, windows.padding, fill), layer.kernel_size, layer.stride)
        case nn.GlobalAvgPool():
            return getattr(functional, "adaptive_avg_pool" + suffix)(x, 1).flatten(1)
        case nn.Upsample():
            return functional.interpolate(x, scale_factor=layer.factor)


def loss_terms(loss, output, y, class_weight):
    """The unreduced loss, and the weight of each term in the denominator of its mean."""
    match loss:
        case losses.CrossEntropy():
            weight = output.new_tensor(class_weight or [1] * output.shape[-1])
            soft = y.shape == output.shape
            terms = functional.cross_entropy(
                output.movedim(-1, 1),
                y.movedim(-1, 1) if soft else y.long(),
                weight,
                reduction="none",
                label_smoothing=loss.label_smoothing,
            )
            return terms, y @ weight if soft else weight[y.long()]
        case losses.BinaryCrossEntropy():
            negative, positive = output.new_tensor(class_weight or [1, 1])
            smoothed = torch.lerp(y, y.new_tensor(0.5), loss.label_smoothing)
            terms = functional.binary_cross_entropy_with_logits(
                output, smoothed, negative, reduction="none", pos_weight=positive / negative
            )
            return terms, torch.lerp(negative, positive, y)
        case losses.Huber():
            return functional.huber_loss(output, y, reduction="none", delta=loss.delta), 1
        case losses.MAE():
            return functional.l1_loss(output, y, reduction="none"), 1
        case losses.MSE():
            return functional.mse_loss(output, y, reduction="none"), 1


class TorchNetwork(Network):
    """Draws its weights and inputs as the reference does, and leaves all results to PyTorch."""

    def __init__(self, layers, input_shape, dtype):
        vars(self).update(vars(Network(layers, input_shape)))
        self.dtype, self.optimizer = getattr(torch, dtype), None
        self.tensors = {name: self.tensor(value) for name, value in self.weights.items()}
        self.weights = {name: tensor.numpy() for name, tensor in self.tensors.items()}  # views
        self.parameters = {
            name: tensor.requires_grad_()
            for name, tensor in self.tensors.items()
            if "running" not in name
        }

    def tensor(self, x):
        return torch.tensor(x, dtype=self.dtype)

    def run(self, layers, x, training, prefix=""):
        for position, layer in enumerate(layers):
            x = self.run_layer(layer, x, training, f"{prefix}{position}.")
        return x

    def run_layer(self, layer, x, training, prefix):
        weight, bias, mean, variance = (
            self.tensors.get(prefix + name)
            for name in ("weight", "bias", "running_mean", "running_var")
        )
        match layer:
            case nn.Dense():
                return functional.linear(x, weight, bias)
            case nn.Conv() | nn.Pool() | nn.GlobalAvgPool() | nn.Upsample():
                weight = None if weight is None else weight.movedim(-1, 1)
                return run_spatial(layer, x.movedim(-1, 1), weight, bias).movedim(1, -1)
            case nn.BatchNorm():
                rows = x.reshape(-1, x.shape[-1])
                y = functional.batch_norm(
                    rows, mean, variance, weight, bias, training, **layer.options
                )
                return y.reshape(x.shape)
            case nn.LayerNorm():
                return functional.layer_norm(x, x.shape[-1:], weight, bias, **layer.options)
            case nn.Residual():
                bypass = self.run(layer.shortcut, x, training, prefix + "shortcut.")
                return self.run(layer.layers, x, training, prefix) + bypass
            case nn.Rescale():
                return x * self.tensor(layer.scale) + self.tensor(layer.offset)
            case nn.Dropout():
                return functional.dropout(x, layer.strength, training)
            case nn.Flatten():
                return x.flatten(1)
            case nn.Reshape():
                return x.reshape(len(x), *layer.shape)
            case nn.Permute():
                return x.permute(0, *(axis + 1 for axis in layer.axes))
        return ACTIVATIONS[type(layer)](x, **layer.options)

    def predict(self, x):
        return self.run(self.layers, self.tensor(x), training=False).detach().numpy()

    def input_gradient(self, dy, x):
        x = self.tensor(x).requires_grad_()
        output = self.run(self.layers, x, training=False)
        return torch.autograd.grad(output, x, self.tensor(dy))[0].numpy()

    def measure(self, x, y, loss, training, sample_weight=None, class_weight=None):
        output, y = self.run(self.layers_under(loss), self.tensor(x), training), self.tensor(y)
        terms, shares = loss_terms(loss, output, y.nan_to_num(), class_weight)
        weights = (~y.isnan()).reshape(*terms.shape, -1).all(-1).to(self.dtype)
        if sample_weight is not None:
            weights = (weights.movedim(0, -1) * self.tensor(sample_weight)).movedim(-1, 0)
        return (weights * terms).sum() / (weights * shares).sum()

    def evaluate(self, x, y, *, loss, **weighting):
        return self.measure(x, y, loss, False, **weighting).item()

    def gradients(self, x, y, *, loss, **weighting):
        before = {name: weight.copy() for name, weight in self.weights.items()}
        value = self.measure(x, y, loss, True, **weighting)
        gradients = torch.autograd.grad(value, list(self.parameters.values()))
        for name, weight in before.items():  # the pass has moved the running statistics
            self.weights[name][...] = weight
        arrays = [gradient.numpy() for gradient in gradients]
        return value.item(), dict(zip(self.parameters, arrays, strict=True))

    def train_step(self, x, y, *, loss, optimizer, **weighting):
        parameters = list(self.parameters.values())
        if self.optimizer is None:
            options = {key: value for key, value in optimizer.options.items() if "clip" not in key}
            kind = getattr(torch.optim, type(optimizer).__name__)
            self.optimizer = kind(parameters, *optimizer.args, **options)
        self.optimizer.zero_grad()
        value = self.measure(x, y, loss, True, **weighting)
        value.backward()
        if optimizer.clip_norm:
            torch.nn.utils.clip_grad_norm_(parameters, optimizer.clip_norm)
        if optimizer.clip_value:
            torch.nn.utils.clip_grad_value_(parameters, optimizer.clip_value)
        self.optimizer.step()
        return value.item()
