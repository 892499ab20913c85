"""Long sums, cancellation, denormals, and values that are not finite."""

import numpy as np
import pytest
from safetensors.numpy import load_file

import fastnn as fnn
from reference import cases
from reference import layers as nn
from reference.checks import assert_close, assert_exact, assert_same_bits, reals, threads
from reference.network import Network
from reference.twins import Twins

MANY = 2**20
A_TENTH = pytest.approx(0.1, rel=1e-6)


def tenths(*shape):
    return np.full(shape, 0.1, np.float32)


@pytest.mark.parametrize("shape", [(MANY, 1), (1024, 1024), (1, MANY)], ids=str)
def test_long_sum_in_a_loss(shape):
    model = fnn.Sequential(fnn.Dense(shape[1], init="zeros"), input_shape=(1,))
    x, y = np.zeros((shape[0], 1)), tenths(*shape)
    assert model.evaluate(x, y, loss="mae")["loss"] == A_TENTH
    assert model.gradients(x, y, loss="mae")[0] == A_TENTH
    history = model.fit(x, y, loss="mae", optimizer=fnn.SGD(1e-30), verbose=False)
    assert history["loss"] == [A_TENTH]


@pytest.mark.parametrize("pool", [fnn.GlobalAvgPool(), fnn.AvgPool2d(1024)], ids=str)
def test_long_sum_in_a_pool(pool):
    model = fnn.Sequential(pool, input_shape=(1024, 1024, 1))
    assert model.predict(tenths(1, 1024, 1024, 1)).item() == A_TENTH


@pytest.mark.parametrize("shape", [(MANY, 1, 1, 1), (1, 1024, 1024, 1), (1024, 32, 32, 1)], ids=str)
def test_long_sums_in_weight_and_bias_gradients(shape):
    x, dy = np.ones(shape, np.float32), tenths(*shape) / MANY
    for _, dweight, dbias in [
        fnn.ops.dense_backward(dy, x, x[0, 0, :1]),
        fnn.ops.conv2d_backward(dy, x, x[:1, :1, :1]),
    ]:
        assert dbias.item() == A_TENTH
        assert_close(dweight.ravel(), [0.1])


@pytest.mark.parametrize(("m", "n"), [(1, 1), (1, 5), (5, 1), (5, 5)])
def test_long_sum_in_a_product(m, n):
    product = fnn.ops.matmul(tenths(m, MANY), np.ones((MANY, n), np.float32))
    assert_close(product / MANY, tenths(m, n))


def test_long_sum_in_batch_statistics():
    model = fnn.Sequential(fnn.BatchNorm(momentum=1.0), input_shape=(1024, 1))
    x = tenths(1024, 1024, 1)
    model.train_step(x, x, loss="mse")
    assert model.get_weights()["0.running_mean"].item() == A_TENTH
    assert 0 <= model.get_weights()["0.running_var"].item() < 1e-12


@pytest.mark.parametrize("repeats", [1, 500])
def test_batch_norm_subtracts_the_mean_before_squaring(repeats):
    model = fnn.Sequential(fnn.BatchNorm(), input_shape=(1,))
    x = np.tile([[9999.0], [10001.0]], (repeats, 1))
    error, _ = model.gradients(x, (x - 10000) * 0.999995, loss="mae")
    assert error < 1e-6


def test_batch_norm_subtracts_the_running_mean_before_scaling():
    model = fnn.Sequential(fnn.BatchNorm(), input_shape=(1,))
    model.set_weights({"0.running_mean": [10000.0]})
    y = model.predict(np.array([[9999.0], [10001.0]]))
    assert y.ravel() == pytest.approx([-0.999995, 0.999995], abs=1e-6)


def test_layer_norm_subtracts_the_mean_before_squaring():
    y = fnn.Sequential(fnn.LayerNorm(), input_shape=(2,)).predict(np.array([[9999.0, 10001.0]]))
    assert y.ravel() == pytest.approx([-0.999995, 0.999995], abs=1e-6)


def test_a_leading_rescale_comes_before_narrowing():
    stamps = 1.7e9 + np.arange(100.0)[:, None]
    model = fnn.Sequential(fnn.Rescale.standardize(stamps), input_shape=(1,))
    y = model.predict(stamps).ravel()
    assert_close(y / y[-1], np.linspace(-1, 1, 100))


def saved_state(model, folder):
    """Weights, statistics and moments."""
    model.save(folder / "model.safetensors")
    return load_file(folder / "model.safetensors")


@pytest.mark.parametrize("optimizer", [fnn.Adam(), fnn.SGD(0.01, momentum=0.9)], ids=str)
def test_the_moment_of_a_dead_weight_reaches_zero(optimizer, tmp_path):
    """Without flushing it would stick at a denormal, where arithmetic is many times slower."""
    model = fnn.Sequential(fnn.Dense(300, bias=False), input_shape=(300,), seed=0)

    def count_zeros():
        return sum(np.sum(array == 0) for array in saved_state(model, tmp_path).values())

    model.train_step(np.ones((1, 300)), np.full((1, 300), 9.0), loss="mse", optimizer=optimizer)
    before, silence = count_zeros(), np.zeros((2000, 300))
    with threads(2):
        model.fit(silence, silence, batch_size=1, verbose=False)
    assert count_zeros() - before == 300 * 300


@pytest.mark.parametrize("count", [1, 2])
def test_the_callers_floating_point_mode_is_left_alone(count, rng):
    def denormals_work():
        half = np.array([np.finfo(np.float32).tiny]) * np.float32(0.5)
        return (half + half).view(np.int32).item() == 1 << 23

    def python_loss(output, target):
        seen.append(denormals_work())
        return 0.0, output

    x, model, seen = reals(rng, (300, 300), "float32"), fnn.MLP(300, [100], 300, seed=0), []
    with threads(count):
        for call in [
            lambda: fnn.ops.matmul(x, x),
            lambda: model.predict(x),
            lambda: model.fit(x, x, loss="mse", verbose=False),
            lambda: model.train_step(x, x, loss=python_loss),
        ]:
            call()
            assert denormals_work()
        with pytest.raises(FloatingPointError):
            model.train_step(x * 1e30, x, loss="mse")
        assert denormals_work()
    assert seen == [True]


@pytest.mark.parametrize(
    "layers",
    [
        *([layer] for layer in cases.ACTIVATIONS),
        [nn.Conv1d(17, 1), nn.ReLU()],
        [nn.Conv1d(17, 3, padding=1), nn.ReLU(), nn.MaxPool1d(3)],
        [nn.Conv1d(17, 2, padding=1), nn.MaxPool1d(2), nn.ReLU()],
        [nn.Dense(17), nn.ReLU(), nn.Dense(3)],
        [nn.BatchNorm(), nn.ReLU()],
        [nn.LayerNorm()],
        [nn.Residual(nn.ReLU()), nn.ReLU()],
        [nn.ConvTranspose1d(3, 3, stride=2), nn.ReLU()],
    ],
    ids=lambda layers: "-".join(map(str, layers)),
)
def test_nan_at_every_position_reaches_its_own_outputs(layers, dtype, rng):
    twins, x = Twins(Network(layers, (33, 9)), dtype), reals(rng, (33, 33, 9), dtype)
    for position in range(33):
        x[position, position, position % 9] = np.nan
    with np.errstate(invalid="ignore"):
        expected = np.isnan(twins.network.predict(x))
    assert_exact(np.isnan(twins.model.predict(x)), expected)


def dense_layers():
    return [fnn.Dense(40), fnn.ReLU(), fnn.Dense(2)]


@pytest.mark.parametrize(
    ("layers", "optimizer", "size"),
    [
        (dense_layers(), fnn.SGD(1e6), 1),
        (dense_layers(), fnn.SGD(1e6, momentum=0.9, nesterov=True), 1),
        (dense_layers(), fnn.SGD(1e38, clip_value=100.0), 1e3),
        (dense_layers(), fnn.Adam(1e37), 1),
        (dense_layers(), fnn.Adam(), 1e12),
        (dense_layers(), fnn.Adam(clip_norm=1.0), 1e30),
        ([fnn.BatchNorm(), fnn.Dense(2)], fnn.SGD(0.1), 1e25),
        ([fnn.Reshape((-1, 1)), fnn.Conv1d(2, 3), fnn.GlobalAvgPool()], fnn.SGD(1e6), 1),
    ],
    ids=["sgd", "nesterov", "step", "adam", "second-moment", "clipped", "variance", "convolution"],
)
def test_an_update_never_stores_a_non_finite_value(layers, optimizer, size, rng, tmp_path):
    model = fnn.Sequential(*layers, input_shape=(20,), seed=0)
    x, y = size * reals(rng, (640, 20), "float32"), reals(rng, (640, 2), "float32")
    with pytest.raises(FloatingPointError):
        model.fit(x, y, loss="mse", optimizer=optimizer, verbose=False)
    for name, array in saved_state(model, tmp_path).items():
        assert np.isfinite(array).all(), name


def test_a_nan_gradient_from_a_python_loss_is_never_stored(rng):
    model = fnn.Sequential(*dense_layers(), input_shape=(20,), seed=0)
    x, y, before = reals(rng, (8, 20), "float32"), np.zeros((8, 2)), model.get_weights()
    with pytest.raises(FloatingPointError):
        model.train_step(x, y, loss=lambda output, target: (1.0, output * np.nan))
    assert_same_bits(model.get_weights()["2.weight"], before["2.weight"])
    assert all(np.isfinite(weight).all() for weight in model.get_weights().values())
