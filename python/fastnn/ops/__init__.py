"""The kernels on their own, each with its gradient.

They take any real arrays, channels last, and compute in float64 if an operand is float64, else in
float32. `out` must have the result's shape and dtype; it may have any strides and overlap an input.
GPU arrays give CuPy arrays, and with them products and convolutions may take `precision="tf32"`.
"""

from .activations import relu, relu_backward
from .products import dense, dense_backward, matmul, matmul_backward
from .windows import (
    avg_pool1d,
    avg_pool1d_backward,
    avg_pool2d,
    avg_pool2d_backward,
    conv1d,
    conv1d_backward,
    conv2d,
    conv2d_backward,
    max_pool1d,
    max_pool1d_backward,
    max_pool2d,
    max_pool2d_backward,
)

__all__ = [
    "avg_pool1d",
    "avg_pool1d_backward",
    "avg_pool2d",
    "avg_pool2d_backward",
    "conv1d",
    "conv1d_backward",
    "conv2d",
    "conv2d_backward",
    "dense",
    "dense_backward",
    "matmul",
    "matmul_backward",
    "max_pool1d",
    "max_pool1d_backward",
    "max_pool2d",
    "max_pool2d_backward",
    "relu",
    "relu_backward",
]
