"""A convolution under a max-pool, whose gradients may visit the pool's winners alone."""

import numpy as np
import pytest

from reference import edges
from reference import layers as nn
from reference.checks import assert_exact, on_any_threads
from reference.losses import MSE
from reference.network import Network
from reference.twins import Twins

pytestmark = pytest.mark.cpu
RELU = nn.ReLU()


def pooled(inputs, convolution, pool, sizes=(10, 8), activation=(RELU,)):
    """The first layer makes the convolution's input gradient matter."""
    first = (nn.Conv2d if len(sizes) == 2 else nn.Conv1d)(inputs, 1)
    return Network([first, nn.ReLU(), convolution, *activation, pool], (*sizes, 2))


def check(network, dtype, rows=9):
    twins = Twins(network, dtype)
    x, y = twins.draw_batch(rows, MSE())
    twins.check_gradients(x, y, MSE())
    on_any_threads(lambda: twins.model.gradients(x, y, loss="mse"))
    return twins.model._engine.network.describe_plan(rows, True, 1)


def test_channels_around_every_edge(dtype):
    plans = ""
    for channels in [*edges.CHANNELS, 70]:
        for inputs, outputs in [(channels, 48), (7, channels)]:
            layer = nn.Conv2d(outputs, 4, padding=(1, 2))
            plans += check(pooled(inputs, layer, nn.MaxPool2d(2)), dtype)
    assert "pooled-conv-weights" in plans
    assert "pooled-conv-transpose" in plans


@pytest.mark.parametrize(
    "options",
    [{}, {"padding": 3}, {"padding": ((0, 2), (1, 0))}, {"stride": 2}, {"dilation": (2, 1)}],
    ids=str,
)
@pytest.mark.parametrize("window", [2, 3, (2, 1), (1, 4)], ids=str)
def test_geometry(dtype, options, window):
    """Odd sizes leave outputs that no pooling window covers."""
    layer = nn.Conv2d(33, (4, 2), **options)
    check(pooled(16, layer, nn.MaxPool2d(window), (15, 13)), dtype)


def test_bands_shards_and_other_neighbours(dtype):
    layer = nn.Conv2d(40, 4, padding=1)
    check(pooled(16, layer, nn.MaxPool2d(2), (45, 37)), dtype, rows=8)
    check(pooled(16, layer, nn.MaxPool2d(2)), dtype, rows=70)
    check(pooled(16, layer, nn.MaxPool2d(2), activation=()), dtype)
    check(pooled(16, layer, nn.MaxPool2d(3, 2, padding=1)), dtype)
    check(pooled(16, layer, nn.MaxPool2d(2), activation=[nn.Reshape((7, 9, 40))]), dtype)
    check(pooled(16, layer, nn.MaxPool2d(2), activation=[nn.Reshape((9, 14, 20))]), dtype)
    check(pooled(16, nn.Conv1d(40, 8, padding=2), nn.MaxPool1d(4), (1500,)), dtype)


def test_a_bad_gradient_reaches_its_own_window_alone(dtype):
    model = Twins(pooled(7, nn.Conv2d(48, 4), nn.MaxPool2d(2), activation=()), dtype).model
    x = np.ones((8, 10, 8, 2), dtype)

    def loss(output, target):
        gradient = np.ones_like(output)
        gradient[0, 0, 0, 5] = np.nan
        return 0.0, gradient

    _, gradients = model.gradients(x, model.predict(x), loss=loss)
    assert_exact(np.isnan(gradients["2.weight"]).any(axis=(1, 2, 3)), np.arange(48) == 5)
