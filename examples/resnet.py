"""ResNet-18 with timm's ImageNet weights, read without PyTorch. transfer.py puts it to use."""

import numpy as np
from huggingface_hub import hf_hub_download
from safetensors.numpy import load_file

import fastnn as fnn

MEAN = np.array([0.485, 0.456, 0.406])
DEVIATION = np.array([0.229, 0.224, 0.225])

# timm's name for each position within a Residual.
BLOCK_NAMES = {
    "0": "conv1", "1": "bn1", "3": "conv2", "4": "bn2",
    "shortcut.0": "downsample.0", "shortcut.1": "downsample.1",
}  # fmt: skip


def convolution(channels: int, size: int, stride: int = 1) -> list[fnn.Layer]:
    # Not padding="same": at stride 2 that pads one side more than the other, and PyTorch does not.
    layer = fnn.Conv2d(channels, size, stride=stride, padding=size // 2, bias=False)
    return [layer, fnn.BatchNorm()]


def block(channels: int, stride: int) -> fnn.Residual:
    return fnn.Residual(
        *convolution(channels, 3, stride), fnn.ReLU(), *convolution(channels, 3),
        shortcut=convolution(channels, 1, stride) if stride > 1 else (),
    )  # fmt: skip


def resnet18(size: int = 224) -> fnn.Model:
    """RGB images of (size, size, 3), from 0 to 255 -> the logits of ImageNet's 1,000 classes."""
    layers = [
        fnn.Rescale(1 / (255 * DEVIATION), -MEAN / DEVIATION),
        *convolution(64, 7, stride=2), fnn.ReLU(), fnn.MaxPool2d(3, 2, padding=1),
    ]  # fmt: skip
    names = {"1": "conv1", "2": "bn1"}
    for stage, channels in enumerate([64, 128, 256, 512], start=1):
        for index, stride in enumerate([1 if stage == 1 else 2, 1]):
            for inner, name in BLOCK_NAMES.items():
                names[f"{len(layers)}.{inner}"] = f"layer{stage}.{index}.{name}"
            layers += [block(channels, stride), fnn.ReLU()]
    layers += [fnn.GlobalAvgPool(), fnn.Dense(1000)]
    names[f"{len(layers) - 1}"] = "fc"
    model = fnn.Sequential(*layers, input_shape=(size, size, 3), seed=0)

    stored = load_file(hf_hub_download("timm/resnet18.a1_in1k", "model.safetensors"))
    weights = {}
    for key in model.get_weights():
        position, _, kind = key.rpartition(".")
        array = stored[f"{names[position]}.{kind}"]
        weights[key] = np.moveaxis(array, 1, -1) if array.ndim == 4 else array  # channels last
    model.set_weights(weights)
    return model
