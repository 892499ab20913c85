"""Dropout, augmentation and initial weights have the distributions that they claim."""

import math
from itertools import product

import numpy as np
import pytest

import fastnn as fnn
from reference.checks import assert_close, assert_exact, integers, reals


def assert_frequency(events, probability):
    """Within five standard deviations. The seeds are fixed, so a pass is a pass on every run."""
    deviation = math.sqrt(probability * (1 - probability) / np.size(events))
    assert abs(np.mean(events) - probability) <= 5 * deviation


class Probe:
    """Random layers under an identity layer, with a Python loss that sees what training sees."""

    def __init__(self, layers, shape, dtype="float32", seed=0):
        head = [fnn.Flatten(), fnn.Dense(math.prod(shape), bias=False)]
        self.model = fnn.Sequential(*layers, *head, input_shape=shape, dtype=dtype, seed=seed)
        self.model.set_weights({f"{len(layers) + 1}.weight": np.eye(math.prod(shape))})

    def step(self, x):
        outputs = []

        def record(output, target):
            outputs.append(output.copy())
            return 0.0, np.zeros_like(output)

        self.model.train_step(x, x.reshape(len(x), -1), loss=record, optimizer=fnn.SGD(1.0))
        return np.concatenate(outputs).reshape(x.shape)


def numbered(rows, shape):
    """Equal samples whose elements are all different, and none of them zero."""
    return np.broadcast_to(np.arange(1.0, math.prod(shape) + 1).reshape(shape), (rows, *shape))


@pytest.mark.parametrize("rate", [0.02, 0.3, 0.5, 0.9])
def test_dropout_keeps_the_mean(rate, dtype):
    x = numbered(3000, (37,))
    y = Probe([fnn.Dropout(rate)], (37,), dtype).step(x)
    assert_close(y, np.where(y == 0, 0, x / (1 - rate)))
    assert_frequency(y == 0, rate)
    for column in y.T:
        assert_frequency(column == 0, rate)


def test_dropout_draws_are_independent():
    def masks(seed):
        probe = Probe([fnn.Dropout(0.5)], (64,), seed=seed)
        return [probe.step(np.ones((1024, 64))) == 0 for _ in range(2)]

    first, next_step = masks(seed=0)
    assert_frequency(first == next_step, 0.5)
    assert_frequency(first == masks(seed=1)[0], 0.5)
    assert_exact(masks(seed=0), [first, next_step])
    for lag in [1, 2, 4, 8, 16, 32]:
        assert_frequency(first[lag:] == first[:-lag], 0.5)
        assert_frequency(first[:, lag:] == first[:, :-lag], 0.5)
    assert len(np.unique(first, axis=0)) == len(first)


def test_two_dropout_layers_draw_apart():
    y = Probe([fnn.Dropout(0.5), fnn.Dropout(0.5)], (64,)).step(np.ones((1000, 64)))
    assert_frequency(y == 0, 0.75)


@pytest.mark.parametrize("shape", [(3, 5, 2), (2, 4, 17), (6, 3)], ids=str)
def test_flip_mirrors_the_width_of_half_the_samples(shape, dtype):
    x, probe = numbered(2000, shape), Probe([fnn.RandomFlip()], shape, dtype)
    flipped = []
    for y in [probe.step(x), probe.step(x)]:
        flipped.append((y != x).reshape(len(x), -1).any(axis=1))
        assert_exact(y[flipped[-1]], np.flip(x, axis=-2)[flipped[-1]])
    assert_frequency(flipped, 0.5)
    assert_frequency(flipped[0] == flipped[1], 0.5)


@pytest.mark.parametrize(
    ("shape", "max_shift"), [((5, 6, 2), 2), ((3, 4, 17), 1), ((4, 5, 1), (0, 3)), ((7, 3), 3)]
)
def test_shifts_are_uniform_and_fill_with_zeros(shape, max_shift, dtype):
    x = numbered(3000, shape)
    y = Probe([fnn.RandomShift(max_shift)], shape, dtype).step(x)
    limits = np.broadcast_to(max_shift, len(shape) - 1)
    padded = np.pad(x[0], [*((limit, limit) for limit in limits), (0, 0)])
    shifted = np.lib.stride_tricks.sliding_window_view(padded, shape).reshape(-1, x[0].size)
    matches = np.array([(y.reshape(len(y), -1) == image).all(axis=1) for image in shifted])
    assert matches.any(axis=0).all()
    for match in matches:
        assert_frequency(match, 1 / len(shifted))


@pytest.mark.parametrize(
    "layers",
    [
        [fnn.Dropout(0.5)],
        [fnn.ReLU(), fnn.Dropout(0.5)],
        [fnn.Dropout(0.5), fnn.ReLU()],
        [fnn.Residual(fnn.Dropout(0.5))],
        [fnn.RandomFlip()],
        [fnn.RandomShift(2)],
    ],
    ids=str,
)
def test_the_backward_pass_uses_the_draws_of_the_forward_pass(layers, dtype, rng):
    """The loss is linear near these weights, so a difference of two losses is its derivative."""
    layers = [fnn.Dense(3, bias=False), *layers, fnn.Flatten()]
    model = fnn.Sequential(*layers, input_shape=(4, 5, 2), dtype=dtype, seed=0)
    x, dy = integers(rng, (40, 4, 5, 2), dtype), integers(rng, (40, 60), dtype)
    weight = np.array([[7.0, 2.0], [-2.0, 7.0], [1.0, -4.0]])  # orthogonal to no input but zero

    def measure(weight):
        model.set_weights({"0.weight": weight})
        return model.gradients(x, dy, loss=lambda output, dy: (np.sum(output * dy), dy))

    value, gradients = measure(weight)
    nudges = np.eye(6).reshape(6, 3, 2) / 4
    slopes = [4 * (measure(weight + nudge)[0] - value) for nudge in nudges]
    assert_exact(gradients["0.weight"].ravel(), slopes)


@pytest.mark.parametrize(
    ("kind", "args", "shape", "fans"),
    [
        (fnn.Dense, [300], (100,), (100, 300)),
        (fnn.Conv1d, [90, 5], (9, 60), (300, 450)),
        (fnn.Conv2d, [100, 3], (5, 5, 30), (270, 900)),
    ],
    ids=["Dense", "Conv1d", "Conv2d"],
)
@pytest.mark.parametrize(
    "init", [None, *map("_".join, product(["glorot", "he"], ["uniform", "normal"]))]
)
def test_initial_weights(kind, args, shape, fans, init, dtype):
    layer = kind(*args, init=init) if init else kind(*args)
    init = init or "glorot_uniform"
    weights = fnn.Sequential(layer, input_shape=shape, dtype=dtype, seed=0).get_weights()
    assert not weights["0.bias"].any()
    deviation = math.sqrt(2 / (sum(fans) if "glorot" in init else fans[0]))
    unit = weights["0.weight"] / deviation
    if "uniform" in init:
        assert np.abs(unit).max() <= math.sqrt(3) * (1 + 1e-6)
    for bound in [-2.5, -1.6, -0.8, 0, 0.8, 1.6, 2.5]:
        uniform = np.clip(0.5 + bound / math.sqrt(12), 0, 1)
        normal = math.erfc(-bound / math.sqrt(2)) / 2
        assert_frequency(unit < bound, uniform if "uniform" in init else normal)


def test_layers_and_seeds_start_independently():
    def signs(seed):
        model = fnn.Sequential(fnn.Dense(100), fnn.Dense(100), input_shape=(100,), seed=seed)
        return [model.get_weights()[f"{position}.weight"] > 0 for position in range(2)]

    first, second = signs(seed=0)
    for other in [second, *signs(seed=1), np.roll(first, 1, axis=0), np.roll(first, 1, axis=1)]:
        assert_frequency(first == other, 0.5)


@pytest.mark.parametrize("layer", [fnn.BatchNorm(eps=1e-12), fnn.LayerNorm(eps=1e-12)], ids=str)
def test_normalization_starts_as_the_identity_on_standard_data(layer, rng):
    x = reals(rng, (4, 19), "float64")
    x = (x - x.mean(axis=1, keepdims=True)) / x.std(axis=1, keepdims=True)
    assert_close(fnn.Sequential(layer, input_shape=(19,)).predict(x), x)
