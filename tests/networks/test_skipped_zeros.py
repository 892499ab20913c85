"""Dense layers on inputs or gradients with so many zeros that they pass over them."""

import numpy as np
import pytest

import fastnn as fnn
from reference import layers as nn
from reference.checks import (
    assert_close,
    assert_exact,
    assert_same_bits,
    integers,
    on_any_threads,
    reals,
)
from reference.losses import MSE
from reference.network import Network
from reference.twins import Twins

pytestmark = pytest.mark.cpu

# Around the edges of a block of terms, a chunk of the sum, a vector, a panel and a group of them.
SIZES = [(32, 65), (57, 64), (64, 128), (65, 129), (97, 17), (130, 33), (256, 200), (257, 80)]
SIZES += [(530, 271)]


def thinned(rng, values, share):
    return np.where(rng.random(values.shape) < share, values, 0).astype(values.dtype)


def layer_of(weight, **options):
    outputs, inputs = weight.shape
    model = fnn.Sequential(fnn.Dense(outputs, **options), input_shape=(inputs,), dtype=weight.dtype)
    model.set_weights({"0.weight": weight})
    return model


def weight_gradient(model, x, dy):
    return model.gradients(x, x, loss=lambda output, target: (0.0, dy))[1]["0.weight"]


@pytest.mark.parametrize(("inputs", "outputs"), SIZES)
@pytest.mark.parametrize("rows", [1, 32, 57, 257, 700])
def test_exact_on_small_integers(inputs, outputs, rows, dtype, rng):
    weight = integers(rng, (outputs, inputs), dtype)
    model = layer_of(weight)
    x, dy = integers(rng, (rows, inputs), dtype), integers(rng, (rows, outputs), dtype)
    few_x, few_dy = thinned(rng, x, 0.15), thinned(rng, dy, 0.15)
    assert_exact(on_any_threads(lambda: model.predict(few_x)), few_x @ weight.T)
    assert_exact(on_any_threads(lambda: weight_gradient(model, few_x, dy)), dy.T @ few_x)
    assert_exact(on_any_threads(lambda: weight_gradient(model, x, few_dy)), few_dy.T @ x)


@pytest.mark.parametrize("spoiled", [False, True])
def test_a_weight_gradient_has_the_same_bits_however_it_is_divided(spoiled, dtype, rng):
    model = layer_of(reals(rng, (401, 333), dtype))
    x, dy = thinned(rng, reals(rng, (170, 333), dtype), 0.3), reals(rng, (170, 401), dtype)
    if spoiled:
        dy[100, 200] = np.inf
    gradient = on_any_threads(lambda: weight_gradient(model, x, dy), (1, 2, 3, 7))
    with np.errstate(invalid="ignore"):
        assert_close(gradient, np.einsum("mo,mi->oi", dy, x, dtype=np.float64))


def test_underflow_beside_a_bad_value_has_one_sign_on_any_threads(dtype, rng):
    tiny = np.sqrt(np.finfo(dtype).tiny) / 4
    model = fnn.Sequential(
        fnn.Rescale(1), fnn.Rescale(4), fnn.Dense(401), input_shape=(333,), dtype=dtype
    )
    x, dy = np.full((170, 333), tiny / 4, dtype), thinned(rng, np.full((170, 401), -tiny), 0.3)
    x[100, 200] = np.finfo(dtype).max
    gradient = on_any_threads(
        lambda: model.gradients(x, dy, loss=lambda output, target: (0.0, dy))[1]["2.weight"],
        (1, 2, 3, 7),
    )
    assert_exact(np.isfinite(gradient), np.tile(np.arange(333) != 200, (401, 1)))


def two_layers(rng, units, outputs, dtype):
    """Its hidden units are its inputs, after a ReLU."""
    model = fnn.Sequential(
        fnn.Dense(units), fnn.ReLU(), fnn.Dense(outputs), input_shape=(units,), dtype=dtype
    )
    weight = integers(rng, (outputs, units), dtype)
    model.set_weights({"0.weight": np.eye(units), "2.weight": weight})
    return model, weight


@pytest.mark.parametrize("units", [1, 63, 64, 65, 700])
@pytest.mark.parametrize("outputs", [*range(112, 193, 16), 113, 175, 177, 401])
@pytest.mark.parametrize("rows", [1, 45, 600])
def test_an_input_gradient_reaches_only_active_units(units, outputs, rows, dtype, rng):
    model, weight = two_layers(rng, units, outputs, dtype)
    x, dy = integers(rng, (rows, units), dtype), integers(rng, (rows, outputs), dtype)
    hidden = np.where(x > 0, dy @ weight, 0)
    assert_exact(on_any_threads(lambda: weight_gradient(model, x, dy)), hidden.T @ x)


def test_a_bad_gradient_reaches_the_active_units_of_its_row(dtype, rng):
    model, _ = two_layers(rng, 70, 150, dtype)
    x, dy = integers(rng, (40, 70), dtype), integers(rng, (40, 150), dtype)
    dy[9, 149] = np.nan
    _, gradients = model.gradients(x, x, loss=lambda output, target: (0.0, dy))
    assert_exact(np.isnan(gradients["0.bias"]), x[9] > 0)


@pytest.mark.parametrize("activation", [fnn.ReLU, fnn.Tanh])
@pytest.mark.parametrize("batch_size", [40, 250, 1000])
def test_threads_that_share_weights_lose_no_update(activation, batch_size, dtype, rng):
    x = reals(rng, (2000, 210), dtype)

    def trained():
        hidden = [layer for units in (150, 70, 130) for layer in (fnn.Dense(units), activation())]
        model = fnn.Sequential(*hidden, fnn.Dense(210), input_shape=(210,), dtype=dtype, seed=0)
        model.fit(x, x, loss="mse", batch_size=batch_size, verbose=False)
        return model.get_weights()

    on_any_threads(trained, (1, 2, 5))


@pytest.mark.parametrize("rows", [40, 300])
def test_a_network_with_mostly_silent_units(rows, dtype):
    layers = [nn.Dense(150), nn.ReLU(), nn.Dense(270), nn.ReLU(), nn.Dense(90)]
    network = Network(layers, (70,))
    for name in ("0.bias", "2.bias"):
        network.weights[name][np.arange(len(network.weights[name])) % 4 > 0] = -50
    twins = Twins(network, dtype)
    twins.check_passes(rows)
    twins.check_jacobian()
    x, y = twins.draw_batch(rows, MSE())
    on_any_threads(lambda: twins.model.gradients(x, y, loss="mse"), (1, 2, 3, 7))


@pytest.mark.parametrize(("inputs", "outputs"), SIZES)
def test_a_row_has_the_same_bits_among_full_rows(inputs, outputs, dtype, rng):
    model = layer_of(reals(rng, (outputs, inputs), dtype))
    x = reals(rng, (100, inputs), dtype)
    x[7] = thinned(rng, x[7], 0.1)
    assert_same_bits(model.predict(x[7:8]), model.predict(x)[7:8])


@pytest.mark.parametrize("inputs", [32, 300])
def test_a_sum_that_underflows_has_the_same_sign_among_full_rows(inputs, dtype):
    tiny = np.sqrt(np.finfo(dtype).tiny) / 4
    model = layer_of(np.full((128, inputs), tiny, dtype), bias=False)
    x = np.ones((100, inputs), dtype)
    x[7] = [-tiny] + [0] * (inputs - 1)
    for others in (x, np.tile(x[7], (100, 1))):
        assert_same_bits(model.predict(x[7:8]), model.predict(others)[7:8])


@pytest.mark.parametrize("bad", [np.nan, np.inf])
def test_zero_times_a_bad_value_is_nan(bad, dtype, rng):
    model = layer_of(integers(rng, (200, 150), dtype))
    x, dy = np.zeros((64, 150), dtype), np.ones((64, 200), dtype)
    dy[33, 140] = bad
    expected = np.zeros((200, 150))
    expected[140] = np.nan
    assert_exact(on_any_threads(lambda: weight_gradient(model, x, dy)), expected)

    # `gradients` refuses such an input, so it comes from an overflow in the layer before.
    model = fnn.Sequential(
        fnn.Rescale(1), fnn.Rescale(4), fnn.Dense(200), input_shape=(150,), dtype=dtype
    )
    x, dy = np.ones((64, 150), dtype), np.zeros((64, 200), dtype)
    x[33, 140] = np.finfo(dtype).max
    _, gradients = model.gradients(x, dy, loss=lambda output, target: (0.0, dy))
    assert_exact(np.isnan(gradients["2.weight"]), np.tile(np.arange(150) == 140, (200, 1)))


@pytest.mark.parametrize("bad", [np.nan, np.inf])
def test_a_bad_value_among_zeros_is_not_skipped(bad, dtype):
    weight, x = np.ones((200, 150), dtype), np.zeros((20, 150), dtype)
    x[3, 100] = bad
    assert_exact(layer_of(weight).predict(x), np.tile(x[:, 100:101], 200))
    weight[5, 9] = bad  # which only an operator can be given
    assert np.isnan(fnn.ops.conv1d(x[:, None], weight[:, None])[..., 5]).all()
