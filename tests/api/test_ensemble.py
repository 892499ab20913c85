"""Several seeds at once."""

import pickle

import numpy as np
import pytest
from numpy.testing import assert_allclose, assert_array_equal
from toys import assert_same_future, assert_same_weights, classes, fit, fitted, mlp, numbers

import fastnn as fnn

X, Y = numbers()


@pytest.fixture(params=[1, 2, 7])
def threads(request):
    before = fnn.get_num_threads()
    fnn.set_num_threads(request.param)
    yield
    fnn.set_num_threads(before)


def test_each_member_trains_as_a_model_of_its_seed_would(threads):
    template = mlp()
    ensemble = fnn.Ensemble(template, 3, seed=5)
    histories = fit(ensemble, X, Y, loss="mse", epochs=2)
    assert len({member.seed for member in ensemble.members}) == 3
    for member, history in zip(ensemble.members, histories, strict=True):
        alone = mlp(seed=member.seed)
        assert fit(alone, X, Y, loss="mse", epochs=2) == history
        assert_same_weights(member, alone)
    assert_same_weights(template, mlp())


def test_mean_spread_and_best():
    ensemble = fnn.Ensemble(mlp(), 4, seed=0)
    with pytest.raises(ValueError, match="no best member before it is fitted"):
        _ = ensemble.best
    fit(ensemble, X, Y, loss="mse", validation_data=(X, -Y))
    outputs = np.array([member.predict(X) for member in ensemble.members])
    assert_allclose(ensemble.predict(X), outputs.mean(axis=0), rtol=1e-6, atol=1e-7)
    assert_allclose(ensemble.spread(X), outputs.std(axis=0), rtol=1e-5)
    assert ensemble.best is ensemble.members[((outputs + Y) ** 2).mean(axis=(1, 2)).argmin()]


def test_classes_follow_the_mean_probabilities():
    ensemble = fitted(fnn.Ensemble(mlp(3), 3, seed=0), *classes(), loss="cross_entropy")
    mean = np.mean([member.predict_proba(X) for member in ensemble.members], axis=0)
    assert_allclose(ensemble.predict_proba(X), mean, rtol=1e-6)
    assert_array_equal(ensemble.predict_classes(X), mean.argmax(axis=1))


def test_all_members_hold_out_the_same_rows():
    template = fnn.Sequential(fnn.Dense(1, init="zeros"), input_shape=20)
    options = {"loss": "mse", "validation_split": 0.5}
    ensemble = fitted(fnn.Ensemble(template, 3), np.eye(20), np.ones(20), **options)
    untouched = [member.get_weights()["0.weight"] == 0 for member in ensemble.members]
    assert np.sum(untouched[0]) == 10
    assert all(np.array_equal(each, untouched[0]) for each in untouched)


def test_frozen_layers_are_shared_and_heads_differ():
    template = mlp().freeze()
    first, second = (m.get_weights() for m in fnn.Ensemble(template, 2).members)
    assert_array_equal(first["0.weight"], template.get_weights()["0.weight"])
    assert_array_equal(second["0.weight"], first["0.weight"])
    assert not np.array_equal(second["2.weight"], first["2.weight"])


def test_each_member_has_its_own_callbacks(tmp_path, threads):
    callbacks = [fnn.EarlyStopping(patience=2), fnn.Checkpoint(tmp_path / "m.st", best_only=True)]
    options = {"optimizer": fnn.Adam(0.3), "epochs": 30, "validation_split": 0.3}
    ensemble = fitted(
        fnn.Ensemble(mlp(), 3, seed=0), X, Y, loss="mse", callbacks=callbacks, **options
    )
    for index, member in enumerate(ensemble.members):
        assert_same_weights(fnn.load(tmp_path / f"m.{index}.st"), member)


def test_an_error_in_one_member_ends_the_others(threads):
    class Failing(fnn.Callback):
        def on_epoch_end(self, model, epoch, scores):
            if model is ensemble.members[0]:
                raise KeyError("first member")

    ensemble = fnn.Ensemble(mlp(), 3)
    with pytest.raises(KeyError, match="first member"):
        fit(ensemble, X, Y, loss="mse", epochs=10**9, callbacks=Failing())


def test_an_ensemble_is_saved_and_pickled_whole(tmp_path):
    ensemble = fitted(fnn.Ensemble(mlp(), 11, seed=0), X, Y, loss="mse")
    ensemble.save(tmp_path / "all")
    for other in (fnn.load(tmp_path / "all"), pickle.loads(pickle.dumps(ensemble))):
        assert_array_equal(other.spread(X), ensemble.spread(X))
        assert_same_future(other.best, ensemble.best)


def test_verbose_prints_a_line_per_member(capsys):
    fnn.Ensemble(mlp(), 2).fit(X, Y, loss="mse", epochs=3)
    lines = sorted(capsys.readouterr().out.splitlines())
    assert [line[:16] for line in lines] == ["member 1/2  loss", "member 2/2  loss"]
