"""Each feature in a short network that leans on it, at two sizes."""

from dataclasses import replace
from typing import Any, NamedTuple

from benchmarks import tasks
from benchmarks.description import Network, Spec, spec
from benchmarks.networks import (
    AVERAGE,
    CROSS_ENTROPY,
    FLATTEN,
    MSE,
    NORM,
    RELU,
    conv,
    dense,
    doubling,
    pool,
    residual,
)


class Size(NamedTuple):
    steps: int
    rows: int  # in a dense network's batch
    width: int
    images: int  # in a convolutional network's batch
    side: int
    channels: int


SMALL = Size(steps=50, rows=32, width=64, images=16, side=8, channels=16)
LARGE = Size(steps=4, rows=512, width=1024, images=32, side=32, channels=64)

ACTIVATIONS = ("LeakyReLU", "Sigmoid", "Tanh", "GELU", "SiLU", "ELU", "Softplus")
SOFTMAXES = ("Softmax", "LogSoftmax")
LOSSES = {
    "mae": spec("MAE"),
    "huber": spec("Huber"),
    "cross-entropy": CROSS_ENTROPY,
    "label-smoothing": spec("CrossEntropy", label_smoothing=0.1),
    "binary-cross-entropy": spec("BinaryCrossEntropy"),
}
OPTIMIZERS = {
    "adamw": spec("AdamW", lr=1e-3, weight_decay=1.0),
    "nesterov": spec("SGD", lr=1e-2, momentum=0.9, nesterov=True),
    "clip-norm": spec("Adam", lr=1e-3, clip_norm=0.1),
    "clip-value": spec("Adam", lr=1e-3, clip_value=1e-3),
}


def tasks_at(size: Size) -> dict[str, tasks.Task]:
    return _dense_features(size) | _image_features(size)


def _dense_features(size: Size) -> dict[str, tasks.Task]:
    def train(layers: list[Spec], kind: type = tasks.Train, **changes: Any) -> tasks.Train:
        task = kind(Network((32,), layers), size.rows, MSE, size.steps * size.rows)
        return replace(task, **changes)

    def around(layer: Spec, kind: type = tasks.Train) -> tasks.Train:
        return train([*dense(size.width), layer, *dense(8)], kind)

    deep = dense(size.width, size.width, 8)
    stored = Network((32,), deep)
    return {
        **{kind.lower(): around(spec(kind)) for kind in ACTIVATIONS + SOFTMAXES},
        "batch-norm-dense": around(NORM),
        "layer-norm": around(spec("LayerNorm")),
        "dropout": around(spec("Dropout", rate=0.2), tasks.TrainRandomly),
        **{name: train(dense(size.width), loss=loss) for name, loss in LOSSES.items()},
        **{name: train(deep, optimizer=optimizer) for name, optimizer in OPTIMIZERS.items()},
        "frozen-dense": train(deep, frozen=len(deep) - 1),
        "train-step": train(deep, tasks.TrainSteps),
        "float64-dense": train(deep, dtype="float64"),
        "ensemble": train(deep, tasks.TrainEnsemble),
        "jacobian": tasks.Jacobian(stored, size.rows),
        "save": tasks.Save(stored, size.rows),
        "load": tasks.Load(stored, size.rows),
    }


def _image_features(size: Size) -> dict[str, tasks.Task]:
    channels, image = size.channels, (size.side, size.side, 3)

    def train(layers: list[Spec], kind: type = tasks.Train, **changes: Any) -> tasks.Train:
        network = Network(changes.pop("input_shape", image), [*layers, *dense(8)])
        return replace(kind(network, size.images, MSE, size.steps * size.images), **changes)

    def around(*layers: Spec) -> tasks.Train:
        """After a cheap layer with weights, so that the input gradient is needed too."""
        return train([conv(channels, 1), *layers, AVERAGE])

    def after(layer: Spec, kind: type = tasks.Train, **changes: Any) -> tasks.Train:
        """Before one dense layer, with enough rows for the random numbers to average out."""
        return train([layer, FLATTEN], kind, rows=64 * size.images, **changes)

    stack = [conv(channels, 3), NORM, RELU, pool(), conv(channels, 3), RELU, AVERAGE]
    sequence = [conv(channels, 1, kind="Conv1d"), doubling(channels, "ConvTranspose1d"), RELU]
    return {
        "transposed-1d": train([*sequence, AVERAGE], input_shape=(8 * size.side, 3)),
        "transposed-2d": around(doubling(channels // 2), RELU),
        "depthwise": around(conv(channels, 3, groups=channels), RELU),
        "max-pool": around(pool(kernel=3, stride=2, padding=1)),
        "avg-pool": around(pool("AvgPool2d"), RELU),
        "global-avg-pool": around(),
        "upsample": around(spec("Upsample", factor=2), RELU),
        "permute": around(spec("Permute", axes=(2, 0, 1)), conv(8, 1)),
        "residual": around(residual([conv(channels, 1), RELU]), RELU),
        "batch-norm-conv": around(NORM, RELU),
        "random-flip": after(spec("RandomFlip"), tasks.TrainRandomly),
        "random-shift": after(spec("RandomShift", max_shift=2), tasks.TrainRandomly),
        "uint8": after(spec("Rescale", scale=1 / 255), input_dtype="uint8"),
        "frozen-conv": train(stack, frozen=len(stack)),
        "float64-conv": train(stack, dtype="float64"),
    }
