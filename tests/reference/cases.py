"""The layers, networks, losses and optimizers that are held to the reference and to PyTorch."""

import numpy as np
import pytest

from . import layers as nn
from . import losses
from .network import narrow
from .optimizers import SGD, Adam, AdamW

VECTOR, SERIES, IMAGE = (19,), (11, 6), (7, 6, 4)

ACTIVATIONS = [
    nn.ReLU(),
    nn.LeakyReLU(),
    nn.LeakyReLU(negative_slope=0.3),
    nn.Sigmoid(),
    nn.Tanh(),
    nn.GELU(),
    nn.SiLU(),
    nn.ELU(),
    nn.ELU(alpha=0.4),
    nn.Softplus(),
    nn.Softplus(beta=2.5),
    nn.Softmax(),
    nn.LogSoftmax(),
]

_ON_ANY_SHAPE = [
    nn.Dense(1),
    nn.Dense(21),
    nn.Dense(5, bias=False),
    nn.BatchNorm(),
    nn.BatchNorm(eps=0.1, momentum=0.6),
    nn.LayerNorm(),
    nn.LayerNorm(eps=0.1),
    nn.Rescale(0.5, 2.0),
    nn.Dropout(0.0),
    nn.Flatten(),
    nn.Residual(nn.Tanh()),
    nn.Residual(nn.Dense(3), shortcut=(nn.Dense(3, bias=False),)),
]

_ON_SERIES = [
    nn.Conv1d(5, 3),
    nn.Conv1d(5, 1, bias=False),
    nn.Conv1d(17, 4, padding="same"),
    nn.Conv1d(5, 4, stride=3, padding="same"),
    nn.Conv1d(5, 3, dilation=2, padding="causal"),
    nn.Conv1d(4, 3, stride=2, padding=((0, 2),), groups=2),
    nn.Conv1d(6, 5, padding=2, groups=6),
    nn.ConvTranspose1d(5, 3),
    nn.ConvTranspose1d(5, 4, stride=2, padding=1, bias=False),
    nn.ConvTranspose1d(5, 3, stride=2, padding="same"),
    nn.ConvTranspose1d(3, 2, stride=3, padding="same"),
    nn.ConvTranspose1d(4, 3, stride=3, dilation=2, output_padding=2, groups=2),
    nn.MaxPool1d(2),
    nn.MaxPool1d(3, 2, padding=1),
    nn.AvgPool1d(3),
    nn.AvgPool1d(4, 1, padding="same"),
    nn.GlobalAvgPool(),
    nn.Upsample(3),
    nn.Permute((1, 0)),
    nn.Reshape((3, -1, 2)),
    nn.Rescale((1.0, -2.0, 0.5, 0.25, 1.5, -1.0), (0.0, 1.0, 2.0, -1.0, 0.5, 0.1)),
]

_ON_IMAGES = [
    nn.Conv2d(5, 3),
    nn.Conv2d(5, 1, stride=2, bias=False),
    nn.Conv2d(17, (2, 3), padding="same"),
    nn.Conv2d(5, 3, stride=2, padding="same"),
    nn.Conv2d(5, 3, stride=(1, 2), dilation=(2, 1), padding=(2, 0)),
    nn.Conv2d(6, 3, padding=((0, 1), (2, 0)), groups=2),
    nn.Conv2d(4, 3, padding=1, groups=4),
    nn.Conv2d(8, 3, stride=2, padding="valid", groups=4),
    nn.Conv2d(3, (7, 6)),
    nn.ConvTranspose2d(1, 4, stride=2, padding=1),
    nn.ConvTranspose2d(5, 3, bias=False),
    nn.ConvTranspose2d(3, 2, stride=2),
    nn.ConvTranspose2d(3, 1, stride=2),
    nn.ConvTranspose2d(3, 3, stride=2, padding="same"),
    nn.ConvTranspose2d(3, 3, stride=2, padding=1, output_padding=1),
    nn.ConvTranspose2d(2, (2, 3), stride=(3, 1), dilation=(1, 2), output_padding=(2, 0), groups=2),
    nn.ConvTranspose2d(4, 3, stride=2, padding=((0, 1), (2, 0)), groups=4),
    nn.MaxPool2d(2),
    nn.MaxPool2d(3, 2, padding=1),
    nn.MaxPool2d((3, 2), (1, 3), padding="same"),
    nn.AvgPool2d(2),
    nn.AvgPool2d(3, 2, padding=1),
    nn.AvgPool2d((2, 3), 1, padding=((0, 1), (1, 0))),
    nn.GlobalAvgPool(),
    nn.Upsample(2),
    nn.Upsample((1, 3)),
    nn.Permute((2, 0, 1)),
    nn.Permute((1, 0, 2)),
    nn.Reshape((14, 12)),
    nn.Softmax(),
    nn.LogSoftmax(),
]

LAYERS = [
    pytest.param(layer, shape, id=f"{layer}-{len(shape)}d")
    for shape, layers in [
        (VECTOR, [*ACTIVATIONS, *_ON_ANY_SHAPE]),
        (SERIES, _ON_SERIES),
        (IMAGE, [*_ON_IMAGES, *_ON_ANY_SHAPE]),
    ]
    for layer in layers
]


def conv_block(channels, kernel=3, **options):
    conv = nn.Conv2d(channels, kernel, padding=kernel // 2, bias=False, **options)
    return [conv, nn.BatchNorm(), nn.ReLU()]


# name: (input shape, layers, loss)
# fmt: off
NETWORKS = {
    "neuron": ((3,), [nn.Dense(1), nn.Sigmoid()], losses.BinaryCrossEntropy()),
    "regression": (
        (13,), [nn.Dense(37), nn.ReLU(), nn.Dense(70), nn.ReLU(), nn.Dense(3)], losses.MSE(),
    ),
    "classifier": (
        (20,),
        [nn.Rescale(0.5, 0.25), nn.Dense(33, bias=False), nn.BatchNorm(), nn.GELU(),
         nn.Dense(18), nn.LayerNorm(), nn.SiLU(), nn.Dense(5), nn.Softmax()],
        losses.CrossEntropy(label_smoothing=0.1),
    ),
    "lenet": (
        (14, 14, 1),
        [nn.Conv2d(6, 5, padding=2), nn.ReLU(), nn.MaxPool2d(2), nn.Conv2d(16, 3), nn.ReLU(),
         nn.MaxPool2d(2), nn.Flatten(), nn.Dense(30), nn.ReLU(), nn.Dense(10)],
        losses.CrossEntropy(),
    ),
    "series": (
        (30, 3),
        [nn.Conv1d(9, 7, padding=3), nn.ReLU(), nn.MaxPool1d(2), nn.Conv1d(18, 5, padding=2),
         nn.ReLU(), nn.AvgPool1d(2), nn.Conv1d(12, 3, padding="causal"), nn.ELU(),
         nn.GlobalAvgPool(), nn.Dense(4), nn.LogSoftmax()],
        losses.CrossEntropy(),
    ),
    "autoencoder": (
        (8, 8, 1),
        [nn.Conv2d(8, 3, stride=2, padding=1), nn.ReLU(), nn.Flatten(), nn.Dense(6), nn.Tanh(),
         nn.Dense(36), nn.Reshape((2, 2, 9)), nn.Upsample(2), nn.ConvTranspose2d(10, 3, padding=1),
         nn.LeakyReLU(), nn.ConvTranspose2d(1, 4, stride=2, padding=1)],
        losses.Huber(),
    ),
    "resnet": (
        (9, 9, 3),
        [*conv_block(8), nn.MaxPool2d(3, 2, padding=1),
         nn.Residual(*conv_block(8), *conv_block(8)[:2]), nn.ReLU(),
         nn.Residual(*conv_block(12, stride=2), *conv_block(12)[:2],
                     shortcut=conv_block(12, 1, stride=2)[:2]),
         nn.ReLU(), nn.GlobalAvgPool(), nn.Dense(4)],
        losses.CrossEntropy(),
    ),
    "separable": (
        (6, 7, 5),
        [nn.Conv2d(10, 3, padding=1, groups=5), nn.Softplus(), nn.Conv2d(17, 1), nn.ReLU(),
         nn.Conv2d(17, 3, stride=2, groups=17), nn.AvgPool2d(2, 1), nn.Permute((2, 0, 1)),
         nn.Flatten(), nn.Dense(2)],
        losses.MAE(),
    ),
}
# fmt: on

OPTIMIZERS = [
    SGD(0.05),
    SGD(0.05, weight_decay=0.1),
    SGD(0.02, momentum=0.9),
    SGD(0.02, momentum=0.8, nesterov=True, weight_decay=0.1),
    SGD(0.05, momentum=0.5, clip_norm=0.3),
    SGD(0.05, clip_norm=1000.0),
    SGD(0.05, clip_value=0.02, weight_decay=0.1),
    SGD(0.05, clip_norm=0.5, clip_value=0.02),
    Adam(),
    Adam(0.01, betas=(0.7, 0.9), eps=1e-3),
    Adam(0.01, betas=(0.0, 0.99), eps=1e-4, weight_decay=0.1),
    Adam(0.01, eps=1e-3, clip_norm=0.3),
    AdamW(),
    AdamW(0.01, eps=1e-3, weight_decay=0.3, clip_value=0.02),
]

# Each loss, with the kinds of target and weighting that it takes.
_PLAIN = ["", "sample_weight"]
_CLASSES = [*_PLAIN, "class_weight", "sample_weight class_weight", "soft", "soft class_weight"]
_MISSING = ["missing", "missing sample_weight"]
_MISSING_CLASSES = [*_MISSING, "missing soft", "missing sample_weight class_weight"]
LOSSES = [
    pytest.param(loss, variant.split(), id=f"{loss}-{variant}")
    for loss, variants in [
        (losses.MSE(), _PLAIN),
        (losses.MAE(), _PLAIN),
        (losses.Huber(), _PLAIN),
        (losses.Huber(delta=0.3), _PLAIN),
        (losses.MSE(ignore_nan=True), _MISSING),
        (losses.MAE(ignore_nan=True), _MISSING),
        (losses.Huber(delta=2.0, ignore_nan=True), _MISSING),
        (losses.CrossEntropy(), _CLASSES),
        (losses.CrossEntropy(label_smoothing=0.2), _CLASSES),
        (losses.CrossEntropy(label_smoothing=0.1, ignore_nan=True), _MISSING_CLASSES),
        (losses.BinaryCrossEntropy(), _CLASSES),
        (losses.BinaryCrossEntropy(label_smoothing=0.2), _CLASSES),
        (losses.BinaryCrossEntropy(label_smoothing=0.1, ignore_nan=True), _MISSING_CLASSES),
    ]
    for variant in variants
]


def vary_targets(y, network, loss, variant):
    """The targets and the weighting arguments for one variant of LOSSES."""
    rng, shape = network.rng, (len(y), *network.output_shape)
    exclusive = isinstance(loss, losses.CrossEntropy)
    weighting = {}
    if "soft" in variant:  # in 64ths, so that exclusive classes sum to exactly one
        ones = rng.multinomial(64, np.full(shape[-1], 1 / shape[-1]), shape[:-1])
        y = (ones if exclusive else rng.integers(65, size=shape)) / 64
    if "missing" in variant:
        y = y.astype(np.float64)
        y[rng.random(shape[:-1] if exclusive else shape) < 0.3] = np.nan
    if "sample_weight" in variant:
        weighting["sample_weight"] = narrow(rng.uniform(0, 5, len(y))) * (np.arange(len(y)) != 1)
    if "class_weight" in variant:
        classes = shape[-1] if exclusive else 2
        weighting["class_weight"] = narrow(rng.uniform(0.2, 4, classes)).tolist()
    return y, weighting
