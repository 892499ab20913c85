"""features, freeze and with_head; weights and counts."""

import numpy as np
import pytest
from numpy.testing import assert_allclose, assert_array_equal
from toys import assert_same_future, classes, fit, fitted, mlp, numbers, refused, stateful

import fastnn as fnn

X, Y = numbers()


def changed_by_fit(model):
    before = model.get_weights()
    after = fitted(model, X, Y, loss="mse").get_weights()
    return {name for name in before if not np.array_equal(before[name], after[name])}


def test_the_output_is_a_linear_map_of_the_features():
    model = fitted(stateful(dtype="float64"), X, Y, loss="mse")
    weights = model.get_weights()
    assert_allclose(model.features(X) @ weights["4.weight"].T + weights["4.bias"], model.predict(X))


def test_features_of_any_position():
    block = fnn.Residual(fnn.Dense(3), fnn.ReLU(), shortcut=fnn.Dense(3))
    model = fnn.Sequential(block, fnn.Dense(1), input_shape=4, dtype="float64")
    weights = model.get_weights()
    main, shortcut = X @ weights["0.0.weight"].T, X @ weights["0.shortcut.0.weight"].T
    assert_allclose(model.features(X, "0.0"), main)
    assert_allclose(model.features(X, 0), np.maximum(main, 0) + shortcut)
    assert_array_equal(model.features(X, -1), model.predict(X))
    for layer in (2, "0.7"):
        with pytest.raises(ValueError, match="layer"):
            model.features(X, layer)


def test_the_features_of_a_single_layer_are_its_input():
    assert_array_equal(fnn.MLP(4, [], 1).features(X), X)


def test_freeze_holds_weights_and_statistics_until_they_are_released():
    model = fitted(stateful(), X, Y, loss="mse", optimizer=fnn.AdamW())
    assert changed_by_fit(model.freeze()) == {"4.weight", "4.bias"}
    assert model.gradients(X, Y)[1].keys() == {"4.weight", "4.bias"}
    everything = set(model.get_weights())
    assert changed_by_fit(model.freeze(until=1)) == everything - {"0.weight", "0.bias"}
    assert changed_by_fit(model.freeze(until=0)) == everything


def test_a_model_that_is_frozen_whole_cannot_be_fitted():
    with pytest.raises(ValueError, match="all weights are frozen"):
        fit(mlp().freeze(until=3), X, Y, loss="mse")


def test_with_head_keeps_the_features_and_leaves_the_original_alone():
    model = fitted(stateful(), X, Y, loss="mse")
    new = model.with_head(fnn.Dense(3), fnn.Softmax()).freeze()
    assert (new.output_shape, new.loss, new.optimizer) == ((3,), None, None)
    fit(new, *classes(), loss="cross_entropy")
    assert_array_equal(new.features(X), model.features(X))
    assert_array_equal(model.with_head().predict(X), model.features(X))
    assert_same_future(model, fitted(stateful(), X, Y, loss="mse"))


def test_a_model_without_a_dense_layer_has_no_head():
    with pytest.raises(ValueError, match="no Dense layer"):
        fnn.Sequential(fnn.Conv1d(2, 1), input_shape=(3, 1)).with_head(fnn.Dense(1))


def test_counts_of_parameters_and_neurons():
    model = fnn.MLP(5, [7, 3], 2)
    assert (model.n_parameters, model.n_neurons) == (6 * 7 + 8 * 3 + 4 * 2, 7 + 3 + 2)
    assert stateful().n_parameters == 5 * 8 + 2 * 8 + 9


def test_the_jacobian_has_the_outputs_axes_and_then_the_inputs(rng):
    model = fnn.Sequential(fnn.Conv1d(3, 2), fnn.Tanh(), input_shape=(5, 2), dtype="float64")
    x, nudge = rng.normal(size=(2, 6, 5, 2))
    slope = (model.predict(x + 1e-6 * nudge) - model.predict(x - 1e-6 * nudge)) / 2e-6
    assert_allclose(np.einsum("nabcd,ncd->nab", model.jacobian(x), nudge), slope, atol=1e-8)


@pytest.mark.parametrize(
    ("weights", "message"),
    [
        ({"9.weight": 0}, "no weight '9.weight'; it has"),
        ({"0.weight": np.ones((4, 8))}, r"expected \(8, 4\).*pass its transpose"),
        ({"4.bias": [np.nan]}, "must be finite"),
        ({"4.bias": [1e39]}, "'4.bias' as float32 must be finite"),
        ({"1.running_var": -np.ones(8)}, "not negative"),
    ],
)
def test_set_weights_writes_nothing_unless_all_are_good(weights, message):
    model = stateful()
    with refused(model, ValueError, message):
        model.set_weights({"0.bias": np.ones(8), **weights})


def test_a_channels_first_weight_is_told_the_way_over():
    model = fnn.Sequential(fnn.Conv2d(8, 3), input_shape=(5, 5, 2))
    with pytest.raises(ValueError, match=r"np.moveaxis\(weight, 1, -1\)"):
        model.set_weights({"0.weight": np.ones((8, 2, 3, 3))})
