"""The ResNet-18 of the examples gives PyTorch's logits from timm's weights."""

import runpy
from collections import OrderedDict
from pathlib import Path

import numpy as np
import pytest

pytest.importorskip("torch")
pytest.importorskip("huggingface_hub")
pytest.importorskip("sklearn")

import torch
from huggingface_hub import hf_hub_download
from safetensors.torch import load_file
from sklearn.datasets import load_sample_images
from torch import nn

EXAMPLE = Path(__file__).parents[2] / "examples" / "resnet.py"


class Block(nn.Module):
    def __init__(self, inputs, outputs):
        super().__init__()
        stride = outputs // inputs
        self.conv1 = nn.Conv2d(inputs, outputs, 3, stride, 1, bias=False)
        self.bn1 = nn.BatchNorm2d(outputs)
        self.conv2 = nn.Conv2d(outputs, outputs, 3, 1, 1, bias=False)
        self.bn2 = nn.BatchNorm2d(outputs)
        projection = nn.Conv2d(inputs, outputs, 1, stride, bias=False), nn.BatchNorm2d(outputs)
        self.downsample = nn.Sequential(*projection) if stride > 1 else nn.Identity()

    def forward(self, x):
        return (self.bn2(self.conv2(self.bn1(self.conv1(x)).relu())) + self.downsample(x)).relu()


def pytorch_logits(photos):
    """In float64. The modules bear the file's names, so the weights load with no translation."""
    network = nn.Sequential(
        OrderedDict(
            conv1=nn.Conv2d(3, 64, 7, 2, 3, bias=False),
            bn1=nn.BatchNorm2d(64),
            relu=nn.ReLU(),
            pool=nn.MaxPool2d(3, 2, 1),
            layer1=nn.Sequential(Block(64, 64), Block(64, 64)),
            layer2=nn.Sequential(Block(64, 128), Block(128, 128)),
            layer3=nn.Sequential(Block(128, 256), Block(256, 256)),
            layer4=nn.Sequential(Block(256, 512), Block(512, 512)),
            mean=nn.AdaptiveAvgPool2d(1),
            flatten=nn.Flatten(),
            fc=nn.Linear(512, 1000),
        )
    )
    path = hf_hub_download("timm/resnet18.a1_in1k", "model.safetensors")
    network.load_state_dict(load_file(path))
    x = (photos / 255 - [0.485, 0.456, 0.406]) / [0.229, 0.224, 0.225]
    with torch.no_grad():
        return network.double().eval()(torch.from_numpy(x).permute(0, 3, 1, 2)).numpy()


@pytest.mark.parametrize("size", [224, 97])
def test_logits_of_two_photos(size):
    step = 427 // size
    photos = np.stack(load_sample_images().images)[:, ::step, 106::step][:, :size, :size]
    logits = runpy.run_path(str(EXAMPLE))["resnet18"](size).predict(photos)
    np.testing.assert_allclose(logits, pytorch_logits(photos), rtol=0, atol=1e-4)
