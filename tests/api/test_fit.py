"""fit, train_step, gradients and evaluate: their options, and how training goes on."""

import copy
import sys

import numpy as np
import pytest
from numpy.testing import assert_allclose
from toys import (
    assert_same_future,
    assert_same_weights,
    classes,
    fit,
    fitted,
    identity,
    mlp,
    numbers,
    refused,
    stateful,
)

import fastnn as fnn

X, Y = numbers()
STILL = fnn.SGD(0)


def test_a_regression_is_learnt():
    model = mlp()
    history = fit(model, X, Y, loss="mse", optimizer=fnn.Adam(0.02), epochs=100, metrics="r2")
    assert history["loss"][-1] < history["loss"][0] / 20
    assert model.evaluate(X, Y, metrics="r2")["r2"] > 0.95


def test_the_history_has_one_value_per_epoch_for_each_score():
    model, (x, y) = mlp(3), classes()
    history = fit(model, x, y, loss="cross_entropy", epochs=3, validation_data=(x[:9], y[:9]))
    assert {name: len(values) for name, values in history.items()} == dict.fromkeys(
        ["loss", "accuracy", "val_loss", "val_accuracy"], 3
    )
    last = {name: history[f"val_{name}"][-1] for name in ("loss", "accuracy")}
    assert model.evaluate(x[:9], y[:9]) == last


def test_metrics_have_their_textbook_values():
    x, y = numbers(outputs=2)
    model = mlp(2)
    errors = model.predict(x) - y
    expected = {
        "loss": np.mean(errors**2),
        "mae": np.abs(errors).mean(),
        "r2": np.mean(1 - (errors**2).mean(axis=0) / y.var(axis=0)),
    }
    assert model.evaluate(x, y, loss="mse", metrics=["mae", "r2"]) == pytest.approx(expected, 1e-5)


@pytest.mark.parametrize(
    "optimizer", [fnn.Adam(), fnn.SGD(0.1, momentum=0.9), fnn.AdamW(fnn.CosineDecay(0.1, epochs=3))]
)
def test_three_fits_of_one_epoch_equal_one_fit_of_three(optimizer):
    options = {"batch_size": 10, "validation_split": 0.25}
    whole = fitted(stateful(), X, Y, loss="mae", optimizer=optimizer, epochs=3, **options)
    parts = fitted(stateful(), X, Y, loss="mae", optimizer=optimizer, **options)
    fit(parts, X, Y, **options)
    fit(parts, X, Y, optimizer=copy.copy(optimizer), **options)
    assert_same_weights(parts, whole)


def test_the_first_call_needs_a_loss_and_defaults_to_adam():
    model = mlp()
    with refused(model, ValueError, "no stored loss"):
        fit(model, X, Y)
    fit(model, X, Y, loss="huber")
    assert (model.loss, model.optimizer) == (fnn.Huber(), fnn.Adam(lr=1e-3))


@pytest.mark.parametrize(("second", "keeps"), [(fnn.Adam(0.5), True), (fnn.AdamW(0.5), False)])
def test_only_the_same_optimizer_class_keeps_its_moments(second, keeps):
    model = fitted(mlp(), X, Y, loss="mse")
    fresh = mlp()
    fresh.set_weights(model.get_weights())
    for each in (model, fresh):
        each.train_step(X, Y, loss="mse", optimizer=second)
    same = np.array_equal(model.get_weights()["0.weight"], fresh.get_weights()["0.weight"])
    assert same != keeps


def test_a_drawn_seed_is_recorded_and_repeats_the_run():
    model = mlp(seed=None)
    assert model.seed != mlp(seed=None).seed
    assert_same_future(model, mlp(seed=model.seed))


def test_an_unshuffled_epoch_is_a_train_step_on_each_batch():
    model, stepped = fitted(stateful(), X, Y, loss="mse", batch_size=20, shuffle=False), stateful()
    for first in (0, 20, 40):
        stepped.train_step(X[first : first + 20], Y[first : first + 20], loss="mse")
    assert_same_weights(stepped, model)


def test_train_step_applies_what_gradients_gives_and_returns_the_loss_before():
    model = stateful(dtype="float64")
    before = model.get_weights()
    loss, gradients = model.gradients(X, Y, loss="mse")
    assert model.train_step(X, Y, loss="mse", optimizer=fnn.SGD(0.5)) == loss
    for name, gradient in gradients.items():
        assert_allclose(model.get_weights()[name], before[name] - 0.5 * gradient, atol=1e-14)


def test_looking_at_a_model_changes_nothing():
    model = fitted(stateful(), X, Y, loss="mse")
    before = copy.deepcopy(model)
    model.gradients(X, Y, loss="mae")
    model.evaluate(X, Y, loss="huber")
    model.jacobian(X)
    model.get_weights()["0.weight"][:] = 0
    assert_same_future(model, before)


def test_a_flat_target_is_not_broadcast_against_a_column():
    assert identity().evaluate([[1], [2], [3]], [1, 2, 3], loss="mse") == {"loss": 0}


def test_batch_norm_survives_a_last_batch_of_one_row():
    model = fitted(stateful(), X[:17], Y[:17], loss="mse", batch_size=16, epochs=5)
    start = stateful().get_weights()
    for name, values in model.get_weights().items():
        assert np.abs(values - start[name]).max() < (1 if "running" in name else 0.02), name


def held_out(y, loss, outputs=1, **options):
    """The rows that validation_split keeps from training, as their gradients betray them."""
    model = fnn.Sequential(fnn.Dense(outputs, init="zeros"), input_shape=len(y), seed=3)
    fit(model, np.eye(len(y)), y, loss=loss, epochs=2, **options)
    return np.flatnonzero(~model.get_weights()["0.weight"].any(axis=0))


def test_validation_split_holds_out_the_same_scattered_rows_every_time():
    rows = held_out(np.ones(40), "mse", validation_split=0.25)
    assert len(rows) == 10
    assert rows[0] < 20 <= rows[-1]
    assert list(held_out(np.ones(40), "mse", validation_split=0.25)) == list(rows)


def test_without_shuffling_validation_split_is_the_tail():
    assert list(held_out(np.ones(10), "mse", validation_split=0.3, shuffle=False)) == [7, 8, 9]


@pytest.mark.parametrize("one_hot", [False, True])
def test_sorted_rows_put_every_class_on_both_sides(one_hot):
    labels = np.repeat([0, 1, 2], [30, 18, 2])
    y = np.eye(3)[labels] if one_hot else labels
    rows = held_out(y, "cross_entropy", 3, validation_split=0.2)
    assert list(np.bincount(labels[rows])) == [6, 3, 1]


def test_yes_or_no_targets_are_stratified_too():
    labels = np.repeat([0, 1], [45, 5])
    rows = held_out(labels, "binary_cross_entropy", validation_split=0.2)
    assert list(np.bincount(labels[rows])) == [9, 1]


def test_divergence_raises_and_leaves_finite_weights():
    model = mlp()
    with pytest.raises(FloatingPointError, match="lower the learning rate"):
        fit(model, X, Y, loss="mse", optimizer=fnn.SGD(1e6), epochs=50)
    assert all(np.isfinite(values).all() for values in model.get_weights().values())


def with_value(array, row, value):
    array = array.astype(float)
    array[row] = value
    return array


@pytest.mark.parametrize("kind", ["float32", "float64"])
def test_a_bad_target_far_into_the_data_is_named(kind):
    x, y = np.zeros((9000, 3), kind), np.zeros((9000, 5), kind)
    y[8765, 4] = np.nan
    model = fnn.MLP(3, 4, 5)
    with refused(model, ValueError, "y holds NaN in row 8765"):
        model.fit(x, y, loss="mse", verbose=False)


@pytest.mark.parametrize(
    ("changes", "error", "message"),
    [
        ({"x": with_value(X, 31, np.nan)}, ValueError, "x holds NaN in row 31"),
        ({"x": with_value(X, 5, 1e300)}, ValueError, "row 5 .*too large for float32"),
        ({"y": with_value(Y, 7, np.inf)}, ValueError, "y holds an infinite value in row 7"),
        ({"y": Y[:-1]}, ValueError, r"y has shape \(47, 1\), expected 48 rows"),
        ({"y": np.ones((48, 2))}, ValueError, r"expected \(n, 1\) like the model's output"),
        ({"y": None}, TypeError, "y is missing"),
        ({"epochs": 0}, ValueError, "epochs must be at least 1, got 0"),
        ({"epochs": 2.5}, TypeError, "epochs must be an integer"),
        ({"batch_size": -1}, ValueError, "batch_size must be at least 1"),
        ({"shuffle": "no"}, TypeError, "shuffle must be True or False"),
        ({"loss": "rmse"}, ValueError, "loss must be one of 'mse'"),
        ({"loss": fnn.MSE}, TypeError, r"an instance such as Huber\(delta=2\)"),
        ({"optimizer": "adam"}, TypeError, r"optimizer=Adam\(lr=1e-3\)"),
        ({"optimizer": fnn.AdamW(eps=1e-40)}, ValueError, "eps is 1e-40, which is 0 in float32"),
        ({"metrics": ["f1"]}, ValueError, "metrics must be one of 'accuracy'"),
        ({"callbacks": [print]}, TypeError, "instances of fastnn.Callback"),
        ({"validation_split": 1}, ValueError, r"validation_split must be in \[0, 1\)"),
        ({"validation_split": 0.001}, ValueError, "none of the 48 rows for validation"),
        ({"validation_split": 0.2, "validation_data": (X, Y)}, ValueError, "not both"),
        ({"validation_data": X}, TypeError, "validation_data: y is missing"),
        ({"validation_data": (X[:, :3], Y)}, ValueError, "validation_data: x has shape"),
        ({"validation_data": (X, with_value(Y, 2, np.nan))}, ValueError, "validation_data: y .* 2"),
    ],
)
def test_bad_arguments_are_named_and_change_nothing(changes, error, message):
    model = fitted(stateful(), X, Y, loss="mse")
    with refused(model, error, message):
        fit(model, **{"x": X, "y": Y, "loss": "mae", "optimizer": STILL, **changes})


def test_a_model_without_weights_cannot_be_fitted():
    model = fnn.Sequential(fnn.Tanh(), input_shape=4)
    with pytest.raises(ValueError, match="no weights to train"):
        fit(model, X, X, loss="mse")


def test_augmentation_is_refused_when_the_targets_would_not_move_along():
    model = fnn.Sequential(fnn.RandomFlip(), fnn.Conv2d(1, 1), input_shape=(4, 4, 1))
    images = np.ones((2, 4, 4, 1))
    with pytest.raises(ValueError, match="move the input but not the targets"):
        fit(model, images, images, loss="mse")


def test_verbose_prints_a_line_per_epoch_and_otherwise_nothing(capsys):
    history = mlp().fit(X, Y, loss="mse", epochs=2)
    lines = capsys.readouterr().out.splitlines()
    assert len(lines) == 2
    assert lines[1].startswith(f"epoch 2/2  loss {history['loss'][1]:#.4g}")
    fit(mlp(), X, Y, loss="mse")
    assert capsys.readouterr() == ("", "")


@pytest.mark.parametrize("place", ["terminal", "notebook", "log"])
def test_a_slow_epoch_shows_a_bar_but_not_in_a_log(place, capsys, monkeypatch):
    monkeypatch.setattr("fastnn.progress._BAR_DELAY", 0)
    monkeypatch.setattr("sys.stderr.isatty", lambda: place == "terminal")
    if place == "notebook":
        monkeypatch.setitem(sys.modules, "ipykernel.zmqshell", object())
    mlp().fit([(X, Y)] * 3, loss="mse", epochs=2)
    lines, bar = capsys.readouterr()
    assert lines.count("epoch") == 2
    assert bar == "" if place == "log" else "1/3" in bar


@pytest.mark.parametrize(("dtype", "eps"), [("float32", 1.2e-38), ("float64", 1e-300)])
def test_the_least_eps_of_a_dtype_serves_where_nothing_varies(dtype, eps):
    layers = fnn.Dense(3), fnn.BatchNorm(eps=eps), fnn.LayerNorm(eps=eps), fnn.Dense(1)
    model, zeros = fnn.Sequential(*layers, input_shape=4, dtype=dtype), np.zeros((8, 4))
    assert model.train_step(zeros, zeros[:, 0], loss="mse", optimizer=fnn.Adam(eps=eps)) == 0
