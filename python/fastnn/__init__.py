"""Fast training and prediction for small and medium neural networks, on native kernels."""

from importlib import import_module
from types import ModuleType

from . import ops
from .callbacks import Callback, Checkpoint, EarlyStopping
from .embedding import get_cmake_dir, get_include
from .ensemble import Ensemble
from .history import History
from .layers import (
    ELU,
    GELU,
    AvgPool1d,
    AvgPool2d,
    BatchNorm,
    Conv1d,
    Conv2d,
    ConvTranspose1d,
    ConvTranspose2d,
    Dense,
    Dropout,
    Flatten,
    GlobalAvgPool,
    Layer,
    LayerNorm,
    LeakyReLU,
    LogSoftmax,
    MaxPool1d,
    MaxPool2d,
    Permute,
    RandomFlip,
    RandomShift,
    ReLU,
    Rescale,
    Reshape,
    Residual,
    Sigmoid,
    SiLU,
    Softmax,
    Softplus,
    Tanh,
    Upsample,
)
from .loading import load
from .losses import MAE, MSE, BinaryCrossEntropy, CrossEntropy, Huber, Loss
from .model import Model
from .networks import MLP, AutoEncoder, Sequential
from .onnx import from_onnx
from .optimizers import SGD, Adam, AdamW, Optimizer
from .runtime import VERSION, config, get_num_threads, set_num_threads, show_config
from .schedules import CosineDecay, ReduceOnPlateau, Schedule, StepDecay

__version__ = VERSION

__all__ = [
    "ELU",
    "GELU",
    "MAE",
    "MLP",
    "MSE",
    "SGD",
    "Adam",
    "AdamW",
    "AutoEncoder",
    "AvgPool1d",
    "AvgPool2d",
    "BatchNorm",
    "BinaryCrossEntropy",
    "Callback",
    "Checkpoint",
    "Conv1d",
    "Conv2d",
    "ConvTranspose1d",
    "ConvTranspose2d",
    "CosineDecay",
    "CrossEntropy",
    "Dense",
    "Dropout",
    "EarlyStopping",
    "Ensemble",
    "Flatten",
    "GlobalAvgPool",
    "History",
    "Huber",
    "Layer",
    "LayerNorm",
    "LeakyReLU",
    "LogSoftmax",
    "Loss",
    "MaxPool1d",
    "MaxPool2d",
    "Model",
    "Optimizer",
    "Permute",
    "RandomFlip",
    "RandomShift",
    "ReLU",
    "ReduceOnPlateau",
    "Rescale",
    "Reshape",
    "Residual",
    "Schedule",
    "Sequential",
    "SiLU",
    "Sigmoid",
    "Softmax",
    "Softplus",
    "StepDecay",
    "Tanh",
    "Upsample",
    "config",
    "from_onnx",
    "get_cmake_dir",
    "get_include",
    "get_num_threads",
    "load",
    "ops",
    "set_num_threads",
    "show_config",
]


def __getattr__(name: str) -> ModuleType:
    """`fastnn.sklearn` is imported on first use."""
    if name != "sklearn":
        raise AttributeError(f"module {__name__!r} has no attribute {name!r}")
    return import_module(".sklearn", __name__)
