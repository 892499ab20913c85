"""Seeded random networks against the reference."""

import math

import numpy as np
import pytest
from hypothesis import assume, given, settings
from hypothesis import strategies as st

from reference import cases, losses, strategies
from reference import layers as nn
from reference.checks import threads
from reference.network import Network
from reference.twins import Twins


def pick(rng, options):
    return options[rng.integers(len(options))]


def draw_spatial_layer(rng, shape):
    axes, channels = len(shape) - 1, shape[-1]
    kernel, stride = pick(rng, [1, 2, 3, 3, 5]), pick(rng, [1, 1, 2])
    groups = pick(rng, [1, 1, channels])
    width = pick(rng, [1, 3, 8, 17]) if groups == 1 else channels
    options = {"stride": stride, "padding": "same", "groups": groups, "bias": rng.random() < 0.7}

    def named(kind):
        return getattr(nn, f"{kind}{axes}d")

    layers = [named("Conv")(width, kernel, **options)] * 4
    if min(shape[:-1]) >= 2:
        layers += [named("MaxPool")(2), named("MaxPool")(3, stride, padding=1), named("AvgPool")(2)]
    if math.prod(shape[:-1]) <= 30:
        layers += [named("ConvTranspose")(width, kernel, **options), nn.Upsample(2)]
    permute = nn.Permute(tuple(rng.permutation(len(shape)).tolist()))
    return pick(rng, [*layers, pick(rng, [permute, nn.Flatten(), nn.GlobalAvgPool()])])


def draw_residual(rng, shape, depth):
    """Both branches end on the input's map, with the same number of channels."""
    layers = draw_layers(rng, shape, rng.integers(1, 4), depth + 1, keep_map=True)
    channels = Network(layers, shape).output_shape[-1]
    needs_projection = channels != shape[-1] or rng.random() < 0.3
    return nn.Residual(*layers, shortcut=(nn.Dense(channels),) if needs_projection else ())


def draw_layer(rng, shape, depth):
    kind = pick(rng, ["spatial"] * 4 + ["dense", "relu", "relu", "activation", "norm", "residual"])
    if kind == "spatial" and len(shape) > 1:
        return draw_spatial_layer(rng, shape)
    if kind == "residual" and depth < 2:
        return draw_residual(rng, shape, depth)
    if kind == "norm":  # a large eps keeps a channel that is nearly constant well conditioned
        return pick(rng, [nn.BatchNorm(eps=0.1), nn.BatchNorm(eps=0.1), nn.LayerNorm(eps=0.1)])
    if kind == "activation":
        return pick(rng, cases.ACTIVATIONS[1:-2])
    return nn.ReLU() if kind == "relu" else nn.Dense(pick(rng, [2, 7, 16, 33]))


def draw_layers(rng, shape, count, depth=0, keep_map=False):
    layers = []
    while len(layers) < count:
        layer = draw_layer(rng, shape, depth)
        output_shape = Network([layer], shape).output_shape
        if math.prod(output_shape) <= 1500 and (not keep_map or output_shape[:-1] == shape[:-1]):
            layers.append(layer)
            shape = output_shape
    return layers


@pytest.mark.parametrize("seed", range(100))
def test_random_network(seed):
    rng = np.random.default_rng(seed)
    shape = (*rng.integers(3, 10, size=pick(rng, [0, 1, 2, 2])).tolist(), pick(rng, [1, 3, 8]))
    layers = draw_layers(rng, shape, rng.integers(2, 9))
    frozen = pick(rng, [0, 0, int(rng.integers(len(layers)))])
    loss = pick(rng, [losses.MSE(), losses.CrossEntropy(), losses.BinaryCrossEntropy()])
    print(shape, *layers, loss, f"{frozen=}")  # shown on failure
    network = Network([*layers, nn.Flatten(), nn.Dense(3)], shape, frozen=frozen, seed=seed)
    twins = Twins(network, pick(rng, ["float32", "float64"]))
    rows = pick(rng, [1, 4, 9, 19])
    with threads(pick(rng, [1, 2, 3])):
        twins.check_jacobian()
        twins.check_passes(rows, loss)


@pytest.mark.slow
@pytest.mark.parametrize("first", range(0, 10_000, 50))
def test_ten_thousand_random_networks(first):
    for seed in range(first, first + 50):
        print(f"{seed=}")
        test_random_network(seed)


@pytest.mark.parametrize("axes", [1, 2])
@settings(max_examples=60)
@given(data=st.data(), dtype=st.sampled_from(["float32", "float64"]))
def test_transposed_convolution_of_any_geometry(axes, data, dtype):
    shape, channels, kernel, options = data.draw(strategies.convolutions(axes))
    assume(options["padding"] != "causal")
    if options["padding"] != "same":
        extra = (st.integers(0, stride - 1) for stride in options["stride"])
        options["output_padding"] = data.draw(st.tuples(*extra))
    layer = getattr(nn, f"ConvTranspose{axes}d")(channels, kernel, **options)
    assume(min(layer.mirrored_windows(shape[:-1]).sizes) >= 1)
    twins = Twins(Network([nn.Dense(shape[-1]), layer], shape), dtype)
    twins.check_passes(rows=2)
