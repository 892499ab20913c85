"""Small models and data sets, and comparisons of models to the bit."""

import copy
from contextlib import contextmanager

import numpy as np
import pytest
from numpy.testing import assert_array_equal

import fastnn as fnn


def numbers(rows=48, outputs=1):
    """(rows, 4) -> (rows, outputs), in float32."""
    rng = np.random.default_rng(1)
    x = rng.normal(size=(rows, 4)).astype("float32")
    return x, np.tanh(x @ rng.normal(size=(4, outputs))).astype("float32")


def classes(rows=48):
    """(rows, 4) -> labels 0, 1 and 2."""
    x, scores = numbers(rows, 3)
    return x, scores.argmax(axis=1)


def mlp(outputs=1, seed=0, **options):
    return fnn.MLP(4, [8], outputs, seed=seed, **options)


def stateful(outputs=1, **options):
    """With running statistics and random numbers too."""
    layers = fnn.Dense(8), fnn.BatchNorm(), fnn.Tanh(), fnn.Dropout(0.2), fnn.Dense(outputs)
    return fnn.Sequential(*layers, input_shape=4, seed=0, **options)


def identity(width=1, *after):
    """One dense layer that passes its input on, in float64."""
    model = fnn.Sequential(fnn.Dense(width), *after, input_shape=width, dtype="float64", seed=0)
    model.set_weights({"0.weight": np.eye(width)})
    return model


def fit(model, *data, **options):
    return model.fit(*data, verbose=False, **options)


def fitted(model, *data, **options):
    fit(model, *data, **options)
    return model


def assert_same_arrays(found, expected):
    assert found.keys() == expected.keys()
    for name in expected:
        assert_array_equal(found[name], expected[name], err_msg=name, strict=True)


def assert_same_weights(model, other):
    assert_same_arrays(model.get_weights(), other.get_weights())


def assert_same_future(model, other):
    """The two have one state: further training, which uses all of it, gives the same bits."""
    assert (model.loss, model.optimizer) == (other.loss, other.optimizer)
    assert model.columns == other.columns
    rng = np.random.default_rng(2)
    x, y = rng.normal(size=(20, *model.input_shape)), rng.random((20, *model.output_shape))
    both = [fitted(copy.deepcopy(each), x, y, loss="mse", batch_size=8) for each in (model, other)]
    assert_same_weights(*both)


@contextmanager
def refused(model, error, message):
    """The block must raise, and leave the model as it was."""
    before = copy.deepcopy(model)
    with pytest.raises(error, match=message):
        yield
    assert_same_future(model, before)
