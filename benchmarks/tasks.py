"""What a library can be asked to do, with the data that every library gets for it."""

import math
from dataclasses import dataclass, field
from typing import ClassVar

import numpy as np

from benchmarks.description import Array, Network, Shape, Spec, spec


def noise(shape: Shape, seed: int, dtype: str = "float32") -> Array:
    """Uniform values without zeros to skip: pixels for uint8, else of mean 0 and variance 1."""
    rng = np.random.default_rng(seed)
    if dtype == "uint8":
        return rng.integers(0, 256, shape, np.uint8)
    values = rng.random(shape, np.float32)
    values -= 0.5
    values *= math.sqrt(12)
    return values.astype(dtype, copy=False)


@dataclass(frozen=True)
class Task:
    tolerance: ClassVar[float] = 1e-4  # relative L2 distance between two libraries' results
    needs: ClassVar[tuple[str, ...]] = ()  # modules without which not even fastnn takes part

    @property
    def flops(self) -> int:
        """Of one timed unit by the direct algorithm; 0 where a share of the peak means nothing."""
        return 0


@dataclass(frozen=True)
class Matmul(Task):
    m: int
    k: int
    n: int

    @property
    def flops(self) -> int:
        return 2 * self.m * self.k * self.n

    def operands(self) -> tuple[Array, Array]:
        return noise((self.m, self.k), 1), noise((self.k, self.n), 2)


@dataclass(frozen=True)
class Relu(Task):
    size: int

    def inputs(self) -> Array:
        return noise((self.size,), 1)


@dataclass(frozen=True)
class NetworkTask(Task):
    network: Network
    batch: int

    def inputs(self) -> Array:
        return noise((self.batch, *self.network.input_shape), 1)


class Predict(NetworkTask):
    @property
    def flops(self) -> int:
        return self.batch * self.network.flops()


class PredictFromC(Predict):
    """One row, which fastnn takes through its C API from an exported file."""


class PredictImported(Predict):
    """fastnn gets the same ONNX file and the same channels-first rows as its peer."""

    needs = ("onnx",)


class Convolve(Predict):
    """A network of one convolution, which fastnn runs as `ops.conv2d`."""


class ConvolveBackward(NetworkTask):
    """The input, weight and bias gradients of a network of one convolution."""

    @property
    def flops(self) -> int:
        return 2 * self.batch * self.network.flops()

    def output_gradient(self) -> Array:
        return noise((self.batch, *self.network.output_shape), 2)


class Jacobian(NetworkTask):
    """Of each row's output with respect to its input."""


class Save(NetworkTask):
    """Write the model through to the disk. The batch is for checking what was written."""


class Load(NetworkTask):
    """From a file to a model that can predict. The batch is for checking what was read."""


@dataclass(frozen=True)
class Train(NetworkTask):
    """Shuffled epochs, timed per step. Checked by the losses of two epochs in stored order."""

    # Adam turns rounding noise in a gradient near zero into a whole step, so runs drift apart.
    tolerance: ClassVar[float] = 5e-3

    loss: Spec
    rows: int
    optimizer: Spec = field(default_factory=lambda: spec("Adam", lr=1e-3))
    dtype: str = "float32"
    input_dtype: str | None = None  # the model's unless given
    frozen: int = 0  # leading layers that keep their weights
    compilable: bool = False  # worth the tens of seconds that torch.compile takes

    @property
    def steps(self) -> int:
        return math.ceil(self.rows / self.batch)

    @property
    def flops(self) -> int:
        plain = self.dtype == "float32" and not self.frozen
        return self.batch * self.network.flops(training=True) if plain else 0

    def data(self) -> tuple[Array, Array]:
        """Inputs and lopsided targets, so that the loss falls from the first step."""
        x = noise((self.rows, *self.network.input_shape), 1, self.input_dtype or self.dtype)
        y = noise((self.rows, *self.network.output_shape), 2, self.dtype)
        y += 1
        if self.loss.kind == "CrossEntropy":
            y[:, 0] += 0.5
            return x, y.argmax(axis=1)
        return x, (y > 0).astype(self.dtype) if self.loss.kind == "BinaryCrossEntropy" else y


class TrainRandomly(Train):
    """With dropout or augmentation. Each side draws its own numbers, so losses agree loosely."""

    tolerance = 5e-2


class TrainSteps(Train):
    """One public call for each batch, from a Python loop."""


class TrainEnsemble(Train):
    """Several copies from different weights. A timed unit is one step of every member."""

    members: ClassVar[int] = 4

    @property
    def flops(self) -> int:
        return self.members * super().flops


@dataclass(frozen=True)
class FitEstimator(Task):
    """A whole `fit` of scikit-learn's MLP with its defaults, timed per epoch.

    One `random_state` gives both sides the same weights and order, so their loss curves agree.
    """

    tolerance: ClassVar[float] = Train.tolerance
    needs = ("sklearn",)

    rows: int
    features: int
    classes: int  # 0 for regression
    epochs: int
    dtype: str

    def data(self) -> tuple[Array, Array]:
        x = noise((self.rows, self.features), 1, self.dtype)
        return x, x[:, : self.classes].argmax(axis=1) if self.classes else x[:, 0] * x[:, 1]


@dataclass(frozen=True)
class OnGpu(Task):
    """A product or a training on the first GPU, with every library at the same precision."""

    task: Matmul | Train
    precision: str  # "full" or "tf32"

    @property
    def tolerance(self) -> float:
        """Under TF32, each library may choose which products it rounds, and how."""
        return self.task.tolerance * (20 if self.precision == "tf32" else 1)
