"""The networks that the suite trains and runs."""

from collections.abc import Sequence
from typing import NamedTuple

from benchmarks.description import Network, Spec, spec

RELU = spec("ReLU")
NORM = spec("BatchNorm")
FLATTEN = spec("Flatten")
AVERAGE = spec("GlobalAvgPool")
MSE = spec("MSE")
CROSS_ENTROPY = spec("CrossEntropy")


def dense(*widths: int) -> list[Spec]:
    """Dense layers with a ReLU between each two."""
    return [layer for width in widths for layer in (spec("Dense", units=width), RELU)][:-1]


def conv(
    channels: int,
    kernel: int,
    *,
    stride: int = 1,
    padding: int | None = None,
    groups: int = 1,
    kind: str = "Conv2d",
) -> Spec:
    padding = kernel // 2 if padding is None else padding
    return spec(
        kind, channels=channels, kernel_size=kernel, stride=stride, padding=padding, groups=groups
    )


def conv1d(channels: int, kernel: int, *, stride: int = 1) -> Spec:
    return conv(channels, kernel, stride=stride, kind="Conv1d")


def doubling(channels: int, kind: str = "ConvTranspose2d") -> Spec:
    """The transposed convolution that doubles every spatial axis."""
    return conv(channels, 4, stride=2, padding=1, kind=kind)


def pool(
    kind: str = "MaxPool2d", kernel: int = 2, *, stride: int | None = None, padding: int = 0
) -> Spec:
    return spec(kind, kernel_size=kernel, stride=stride or kernel, padding=padding)


def residual(body: Sequence[Spec], shortcut: Sequence[Spec] = ()) -> Spec:
    return Spec("Residual", body=body, shortcut=shortcut)


def _normed(*widths: int) -> list[Spec]:
    return [layer for width in widths for layer in (conv(width, 3), NORM, RELU)]


def _resnet18(*norm: Spec) -> Network:
    layers = [conv(64, 7, stride=2), *norm, RELU, pool(kernel=3, stride=2, padding=1)]
    for width in (64, 128, 256, 512):
        for stride in (1 if width == 64 else 2, 1):
            body = [conv(width, 3, stride=stride), *norm, RELU, conv(width, 3), *norm]
            shortcut = [conv(width, 1, stride=stride), *norm] if stride > 1 else []
            layers += [residual(body, shortcut), RELU]
    return Network((224, 224, 3), [*layers, AVERAGE, *dense(1000)])


class Recipe(NamedTuple):
    """A network with the way it is trained."""

    network: Network
    loss: Spec
    batch: int


POOL, POOL_1D = pool(), pool("MaxPool1d")

# fmt: off
STANDARD = {
    "tabular": Recipe(Network((16,), dense(64, 64, 1)), MSE, 32),
    "surrogate": Recipe(Network((8,), dense(64, 64, 64, 4)), MSE, 1024),
    "mlp": Recipe(Network((784,), dense(256, 128, 10)), CROSS_ENTROPY, 128),
    "autoencoder": Recipe(Network((784,), dense(128, 32, 128, 784)), MSE, 256),
    "wide-mlp": Recipe(Network((1024,), dense(2048, 2048, 10)), CROSS_ENTROPY, 512),
    "lenet": Recipe(Network((28, 28, 1), [
        conv(6, 5), RELU, POOL, conv(16, 5, padding=0), RELU, POOL, FLATTEN, *dense(120, 84, 10),
    ]), CROSS_ENTROPY, 128),
    "cnn": Recipe(Network((28, 28, 1), [
        conv(32, 3), RELU, POOL, conv(64, 3), RELU, POOL, FLATTEN, *dense(128, 10),
    ]), CROSS_ENTROPY, 128),
    "cnn-1d": Recipe(Network((256, 8), [
        conv1d(32, 7), RELU, POOL_1D, conv1d(64, 5), RELU, POOL_1D, conv1d(64, 3), RELU,
        AVERAGE, *dense(6),
    ]), CROSS_ENTROPY, 64),
    "conv-autoencoder": Recipe(Network((28, 28, 1), [
        conv(16, 3, stride=2), RELU, conv(32, 3, stride=2), RELU, doubling(16), RELU, doubling(1),
    ]), MSE, 128),
    "vgg-bn": Recipe(Network((32, 32, 3), [
        *_normed(64, 64), POOL, *_normed(128, 128), POOL, *_normed(256, 256), AVERAGE, *dense(10),
    ]), CROSS_ENTROPY, 64),
}

# Sizes that fit no vector or tile. Change them now and then, so that nothing is tuned to them.
ODD = {
    "narrow-37": Recipe(Network((13,), dense(37, 37, 3)), MSE, 12),
    "mlp-300": Recipe(Network((123,), dense(300, 300, 37, 7)), CROSS_ENTROPY, 500),
    "cnn-20-72": Recipe(Network((30, 22, 2), [
        conv(20, 3), RELU, POOL, conv(72, 3), RELU, POOL, FLATTEN, *dense(37, 5),
    ]), CROSS_ENTROPY, 50),
    "cnn-1d-2-20": Recipe(Network((150, 2), [
        conv1d(20, 9), RELU, POOL_1D, conv1d(36, 5, stride=2), RELU, FLATTEN, *dense(3),
    ]), MSE, 500),
    "bn-20-72": Recipe(Network((26, 26, 3), [
        *_normed(20, 40), POOL, *_normed(72, 72), AVERAGE, *dense(11),
    ]), CROSS_ENTROPY, 12),
}
# fmt: on

RESNET18 = _resnet18(NORM)
EXPORTED_RESNET18 = _resnet18()  # PyTorch's exporters fold batch norm into the convolutions
