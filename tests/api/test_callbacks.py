"""Callbacks, early stopping and checkpoints."""

import numpy as np
import pytest
from toys import assert_same_future, fit, fitted, identity, numbers, refused, stateful

import fastnn as fnn

X, Y = numbers()


def walk(model, *callbacks, epochs=10):
    """The bias grows by 1 each epoch, and the validation loss is its distance from 3."""
    data, validation = ([[0]], [100]), ([[0]], [3])
    options = {"loss": "mae", "optimizer": fnn.SGD(1), "validation_data": validation}
    return fit(model, *data, epochs=epochs, callbacks=callbacks, **options)


def bias(model):
    return model.get_weights()["0.bias"].item()


class Diary(fnn.Callback):
    def __init__(self, stop_at=None, error=None):
        self.entries, self.stop_at, self.error = [], stop_at, error

    def on_fit_begin(self, model, history, epochs):
        self.entries.append(("begin", epochs))

    def on_epoch_end(self, model, epoch, scores):
        self.entries.append((epoch, scores["val_loss"], bias(model)))
        if epoch == self.stop_at and self.error:
            raise self.error
        return epoch == self.stop_at

    def on_fit_end(self, model, history):
        self.entries.append(("end", len(history["loss"])))


def test_all_callbacks_see_every_epoch_until_one_ends_the_fit():
    first, second = Diary(stop_at=1), Diary()
    walk(identity(), first, second)
    assert first.entries == second.entries == [("begin", 10), (0, 2, 1), (1, 1, 2), ("end", 2)]


def test_early_stopping_waits_and_then_restores_the_best_weights():
    model, stopping = identity(), fnn.EarlyStopping(patience=2)
    history = walk(model, stopping)
    assert history["val_loss"] == [2, 1, 0, 1, 2]
    assert (bias(model), history.kept_epoch, stopping.best_epoch) == (3, 2, 2)


@pytest.mark.parametrize(
    ("options", "final"),
    [({"restore_best": False}, 5), ({"monitor": "loss"}, 10), ({"min_delta": 2}, 1)],
)
def test_early_stopping_options(options, final):
    model = identity()
    walk(model, fnn.EarlyStopping(patience=2, **options))
    assert bias(model) == final


def test_higher_is_better_for_r2():
    model, stopping = identity(), fnn.EarlyStopping(patience=1, monitor="r2")
    history = fit(model, [[1], [2]], [3, 6], loss="mse", metrics="r2", epochs=4, callbacks=stopping)
    assert np.all(np.diff(history["r2"]) > 0)
    assert stopping.best_epoch == 3


def test_the_best_weights_come_back_after_ctrl_c_too():
    model = identity()
    with pytest.raises(KeyboardInterrupt):
        walk(model, fnn.EarlyStopping(patience=9), Diary(5, KeyboardInterrupt))
    assert bias(model) == 3


def test_early_stopping_starts_afresh_in_each_fit():
    stopping = fnn.EarlyStopping(patience=2)
    assert walk(identity(), stopping) == walk(identity(), stopping)


def test_a_checkpoint_resumes_as_the_unbroken_run(tmp_path):
    path, optimizer = tmp_path / "last.safetensors", fnn.Adam(fnn.StepDecay(0.1, every=1))
    fit(stateful(), X, Y, loss="mse", optimizer=optimizer, epochs=2, callbacks=fnn.Checkpoint(path))
    unbroken = fitted(stateful(), X, Y, loss="mse", optimizer=optimizer, epochs=3)
    assert_same_future(fitted(fnn.load(path), X, Y), unbroken)


def test_a_checkpoint_of_the_best_epoch_is_not_replaced_by_a_later_fit(tmp_path):
    model, checkpoint = identity(), fnn.Checkpoint(tmp_path / "best", best_only=True)
    walk(model, checkpoint, epochs=5)
    walk(model, checkpoint, epochs=2)
    assert (bias(model), bias(fnn.load(tmp_path / "best"))) == (7, 3)


@pytest.mark.parametrize(
    ("callback", "message"),
    [
        (fnn.Checkpoint("no/such/folder/model"), "needs a file in an existing folder"),
        (fnn.EarlyStopping(patience=1, monitor="val_accuracy"), "not among this fit's scores"),
    ],
)
def test_a_callback_that_cannot_work_is_refused_before_training(callback, message):
    model = identity()
    with refused(model, ValueError, message):
        walk(model, callback)
