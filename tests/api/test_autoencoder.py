"""Auto-encoders."""

import numpy as np
import pytest
from numpy.testing import assert_allclose, assert_array_equal
from toys import assert_same_weights, fit, fitted, numbers

import fastnn as fnn

X, _ = numbers()
PIXELS = np.random.default_rng(0).integers(0, 256, (12, 8, 8, 1), np.uint8)


def small(*first):
    return fnn.AutoEncoder([*first, fnn.Dense(2)], [fnn.Dense(4)], input_shape=4, seed=0)


def test_it_finds_the_plane_of_the_data_and_flags_what_lies_off_it():
    flat = X[:, :2] @ [[1, 2, 0, 1], [0, 1, -1, 1]]
    model = fitted(small(), flat, optimizer=fnn.Adam(0.05), epochs=150)
    assert model.reconstruction_error(flat).max() < 1e-3
    assert model.reconstruction_error([[1, 0, 0, -1]]) > 0.3  # its distance from the plane


@pytest.mark.parametrize("clean", [None, X / 2])
def test_it_trains_as_a_sequential_model_on_its_input_or_a_clean_copy(clean):
    plain = fnn.Sequential(*small().layers, input_shape=4, seed=0)
    y = X if clean is None else clean
    expected = fit(plain, X, y, loss="mse", epochs=2, validation_data=(X[:5], X[:5]))
    model = small()
    assert fit(model, X, clean, epochs=2, validation_data=X[:5]) == expected
    assert_same_weights(model, plain)


def test_it_takes_a_source_of_bare_batches():
    model = fitted(small(), [X[:32], X[32:]], validation_data=[X[:4], X[4:8]])
    assert_same_weights(model, fitted(small(), X, shuffle=False))


def test_a_leading_rescale_is_undone_and_the_loss_stays_in_scaled_units():
    x = X.astype(float) * [1, 10, 100, 1000] + 5000
    standard = (x - x.mean(axis=0)) / x.std(axis=0)
    model, plain = small(fnn.Rescale.standardize(x)), small()
    assert fit(model, x)["loss"] == pytest.approx(fit(plain, standard)["loss"], rel=1e-5)
    assert_allclose(model.predict(x), plain.predict(standard) * x.std(0) + x.mean(0), rtol=1e-5)
    assert_allclose(model.reconstruction_error(x), ((model.predict(x) - x) ** 2).mean(1), rtol=1e-6)


def test_convolutional_on_raw_pixels_with_a_binary_loss(dtype, tmp_path):
    model = fnn.AutoEncoder(
        encoder=[fnn.Rescale(1 / 255), fnn.Conv2d(4, 3, stride=2, padding="same"), fnn.ReLU()],
        decoder=[fnn.ConvTranspose2d(1, 4, stride=2, padding="same"), fnn.Sigmoid()],
        input_shape=(8, 8, 1),
        dtype=dtype,
        seed=0,
    )
    assert PIXELS.max() == 255
    fit(model, PIXELS, loss="binary_cross_entropy")
    chances, targets = model.predict(PIXELS) / 255, PIXELS / 255
    expected = -np.mean(targets * np.log(chances) + (1 - targets) * np.log(1 - chances))
    assert model.evaluate(PIXELS)["loss"] == pytest.approx(expected, rel=1e-5)

    model.save(tmp_path / "model")
    loaded = fnn.load(tmp_path / "model")
    assert loaded.code_shape == (4, 4, 4)
    assert_array_equal(loaded.decode(loaded.encode(PIXELS)), model.predict(PIXELS))


@pytest.mark.parametrize("top", [3, 49, 255, 1023, 4095, 65535])
@pytest.mark.parametrize("low", [0, 7, -20])
def test_rounding_in_a_rescale_does_not_push_binary_targets_out_of_range(low, top, dtype):
    first = fnn.Rescale(1 / top, -low / top)
    model = fnn.AutoEncoder([first], [fnn.Sigmoid()], input_shape=2, dtype=dtype)
    loss = model.evaluate([[low, low + top]], loss="binary_cross_entropy")["loss"]
    assert loss == pytest.approx(np.logaddexp(0, [0, -1]).mean(), rel=1e-6)


def test_shapes_that_do_not_fit_are_named():
    with pytest.raises(ValueError, match=r"decoder gives shape \(3,\), expected the input's"):
        fnn.AutoEncoder([fnn.Dense(2)], [fnn.Dense(3)], input_shape=4)
    with pytest.raises(ValueError, match=r"code has shape \(48, 4\), expected \(n, 2\)"):
        small().decode(X)
