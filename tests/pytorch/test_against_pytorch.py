"""Every layer, loss and optimizer gives PyTorch's values and gradients from the same weights."""

import pytest

from reference import cases
from reference import layers as nn
from reference.optimizers import SGD, Adam
from reference.twins import Twins

pytest.importorskip("torch")

from torch_network import TorchNetwork


@pytest.mark.parametrize(("layer", "shape"), cases.LAYERS)
def test_layer(layer, shape, dtype):
    twins = Twins(TorchNetwork([nn.Dense(shape[-1]), layer], shape, dtype), dtype)
    twins.check_jacobian()
    twins.check_passes(rows=9)


@pytest.mark.parametrize("shape", [(6,), (3, 6)], ids=["vector", "series"])
@pytest.mark.parametrize(("loss", "variant"), cases.LOSSES)
def test_loss(loss, variant, shape, dtype):
    twins = Twins(TorchNetwork([nn.Dense(5)], shape, dtype), dtype)
    x, y = twins.draw_batch(21, loss)
    y, weighting = cases.vary_targets(y, twins.network, loss, variant)
    twins.check_evaluation(x, y, loss, **weighting)
    twins.check_gradients(x, y, loss, **weighting)


@pytest.mark.parametrize("optimizer", cases.OPTIMIZERS, ids=str)
def test_ten_steps_of_an_optimizer(optimizer, dtype):
    shape, layers, loss = cases.NETWORKS["regression"]
    Twins(TorchNetwork(layers, shape, dtype), dtype).check_training(12, loss, optimizer, steps=10)


@pytest.mark.parametrize("optimizer", [SGD(0.02, momentum=0.9), Adam()], ids=str)
@pytest.mark.parametrize("name", cases.NETWORKS)
def test_ten_steps_of_a_network(name, optimizer, dtype):
    shape, layers, loss = cases.NETWORKS[name]
    Twins(TorchNetwork(layers, shape, dtype), dtype).check_training(12, loss, optimizer, steps=10)
