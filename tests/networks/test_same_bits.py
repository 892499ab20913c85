"""Results that must agree to the last bit."""

import numpy as np
import pytest

import fastnn as fnn
from reference import cases, edges
from reference.checks import assert_same_bits, on_any_threads, reals
from reference.network import Network
from reference.twins import draw_targets, twin

THREADS = (1, 2, 3, 7)


def check_threads(shape, layers, x, y, dtype, batch_size, loss, optimizer):
    def compute():
        model = fnn.Sequential(*layers, input_shape=shape, dtype=dtype, seed=3)
        gradients = model.gradients(x[:batch_size], y[:batch_size], loss=loss)
        history = model.fit(
            x, y, loss=loss, optimizer=optimizer, batch_size=batch_size, verbose=False
        )
        outputs = [model.predict(x), model.predict(x[:1]), model.evaluate(x, y)]
        return gradients, dict(history), model.get_weights(), outputs

    on_any_threads(compute, THREADS)


@pytest.mark.parametrize("name", cases.NETWORKS)
def test_any_number_of_threads(name, dtype, rng):
    shape, layers, loss = cases.NETWORKS[name]
    batch_size = 1100 if len(shape) == 1 else 130
    x = reals(rng, (2 * batch_size + 17, *shape), dtype)
    y = draw_targets(Network(layers, shape), len(x), loss)
    check_threads(shape, twin(layers), x, y, dtype, batch_size, twin(loss), fnn.Adam())


@pytest.mark.parametrize("batch_size", [1, 15, 16, 17, 300])
@pytest.mark.parametrize(
    "optimizer", [fnn.SGD(0.01, momentum=0.9), fnn.AdamW(clip_norm=0.1)], ids=["sgd", "clipped"]
)
def test_wide_layers_on_any_number_of_threads(batch_size, optimizer, rng):
    layers = [fnn.Dense(515), fnn.ReLU(), fnn.Dropout(0.3), fnn.Dense(130), fnn.Dense(3)]
    x, y = (reals(rng, (2 * batch_size + 1, size), "float32") for size in (300, 3))
    check_threads((300,), layers, x, y, "float32", batch_size, "mse", optimizer)


@pytest.mark.parametrize(("batch_size", "size"), [(1, 70), (2, 45), (33, 12)])
def test_images_on_any_number_of_threads(batch_size, size, rng):
    layers = [fnn.RandomFlip(), fnn.RandomShift(2), fnn.Conv2d(16, 3), fnn.BatchNorm(), fnn.ReLU()]
    layers += [fnn.Conv2d(24, 3), fnn.ReLU(), fnn.MaxPool2d(2), fnn.Dropout(0.2), fnn.LayerNorm()]
    layers += [fnn.GlobalAvgPool(), fnn.Dense(3)]
    x = reals(rng, (2 * batch_size + 1, size, size, 3), "float32")
    y = rng.integers(3, size=len(x))
    check_threads(x.shape[1:], layers, x, y, "float32", batch_size, "cross_entropy", fnn.Adam())


@pytest.mark.parametrize(
    ("inputs", "layers"),
    [
        (16, [fnn.Dense(64), fnn.ReLU(), fnn.Dense(64), fnn.ReLU(), fnn.Dense(1)]),
        (1, [fnn.Dense(3), fnn.Tanh(), fnn.Dense(2), fnn.Sigmoid()]),
        (
            784,
            [fnn.Dense(300), fnn.ReLU(), fnn.Dense(37), fnn.GELU(), fnn.Dense(10), fnn.Softmax()],
        ),
        (21, [fnn.BatchNorm(), fnn.Residual(fnn.Dense(21), fnn.SiLU()), fnn.LayerNorm()]),
    ],
    ids=["tabular", "tiny", "wide", "normalized"],
)
@pytest.mark.cpu
def test_a_row_does_not_depend_on_its_batch(inputs, layers, dtype, rng):
    model = fnn.Sequential(*layers, input_shape=(inputs,), dtype=dtype, seed=0)
    model.set_weights({k: w + rng.random(w.shape) / 50 for k, w in model.get_weights().items()})
    x = reals(rng, (1200, inputs), dtype)
    whole = model.predict(x)
    for rows in {*edges.ROWS, *edges.BATCHES}:
        for first in [0, 5, len(x) - rows]:
            part = slice(first, first + rows)
            assert_same_bits(model.predict(x[part]), whole[part], part)


@pytest.mark.parametrize("name", cases.NETWORKS)
def test_a_fused_update_equals_a_separate_one(name, dtype, rng):
    """Clipping needs the finished gradient. With a bound never reached, nothing else changes."""
    shape, layers, loss = cases.NETWORKS[name]
    x, y = reals(rng, (50, *shape), dtype), draw_targets(Network(layers, shape), 50, loss)

    def train(**clipping):
        model = fnn.Sequential(*twin(layers), input_shape=shape, dtype=dtype, seed=0)
        model.fit(x, y, loss=twin(loss), optimizer=fnn.Adam(**clipping), verbose=False)
        return model.get_weights()

    assert_same_bits(train(clip_norm=1e30), train())


def test_earlier_calls_leave_nothing_behind(rng):
    """Not even NaN in the scratch memory that padding and partial tiles share."""
    shape, layers, loss = cases.NETWORKS["resnet"]
    x, y = reals(rng, (7, *shape), "float32"), rng.integers(4, size=7)
    used, fresh = (fnn.Sequential(*twin(layers), input_shape=shape, seed=0) for _ in range(2))
    for rows in [1, 7, 40]:
        used.predict(np.full((rows, *shape), np.nan))
        used.jacobian(np.full((rows, *shape), np.nan))

    def results(model):
        return model.predict(x), model.jacobian(x), model.gradients(x, y, loss=twin(loss))

    assert_same_bits(results(used), results(fresh))
