"""Tests that every rank runs, in the same order. `test_ranks.py` starts them under mpiexec."""

import os

import numpy as np
import pytest
from mpi4py import MPI

import fastnn as fnn

COMM = MPI.COMM_WORLD
RANK, RANKS = COMM.rank, COMM.size
LAST = RANK == RANKS - 1
BATCH = 8
SIZES = [29, 10, 19][:RANKS]  # rank 1 has a short second batch, and then none
FIRSTS = np.cumsum([0, *SIZES])
OWN = slice(FIRSTS[RANK], FIRSTS[RANK + 1])

_rng = np.random.default_rng(0)
X = _rng.normal(size=(FIRSTS[-1], 6))
Y = np.tanh(X[:, :3]) + np.repeat(np.arange(RANKS), SIZES)[:, None]  # the shards' means differ
LABELS = np.sort(_rng.integers(0, 3, len(X)))  # and so do their classes
WEIGHTS = np.linspace(0.1, 3, len(X))


def network(*middle, seed=0, dtype="float64"):
    layers = fnn.Dense(17), *middle, fnn.Tanh(), fnn.Dense(3)
    return fnn.Sequential(*layers, input_shape=6, seed=seed, dtype=dtype)


def fit(model, x=X[OWN], y=Y[OWN], **options):
    defaults = {"loss": "mse", "batch_size": BATCH, "verbose": False, "comm": COMM}
    return model.fit(x, y, **defaults | options)


def batches(*arrays):
    return [tuple(a[i : i + BATCH] for a in arrays) for i in range(0, len(arrays[0]), BATCH)]


def joined_batches(*arrays):
    """What all ranks see in each step, as one process's source."""
    shards = [batches(np.arange(*FIRSTS[rank : rank + 2])) for rank in range(RANKS)]
    steps = [
        np.concatenate([shard[step][0] for shard in shards if step < len(shard)])
        for step in range(max(map(len, shards)))
    ]
    return [tuple(array[rows] for array in arrays) for rows in steps]


def assert_agreed(value):
    for theirs in COMM.allgather(value):
        np.testing.assert_equal(theirs, value)


def assert_close(found, expected, tolerance=1e-12):
    assert found.keys() == expected.keys()
    for name, values in expected.items():
        np.testing.assert_allclose(found[name], values, tolerance, tolerance, err_msg=name)


def squared_error(output, target):
    return np.mean((output - target) ** 2), 2 * (output - target) / output.size


CASES = {
    "adam": ((X, Y), {"metrics": ["mae", "r2"]}),
    "nesterov": ((X, Y), {"optimizer": fnn.SGD(0.05, momentum=0.9, nesterov=True)}),
    "clipping": ((X, Y), {"optimizer": fnn.SGD(0.1, clip_norm=0.3, weight_decay=0.1)}),
    "schedule": ((X, Y), {"optimizer": fnn.SGD(fnn.CosineDecay(0.1, epochs=3))}),
    "function": ((X, Y), {"loss": squared_error, "optimizer": fnn.SGD(0.1)}),
    "gaps": ((X, np.where(Y > 1.2, np.nan, Y)), {"loss": fnn.MSE(ignore_nan=True)}),
    "sample-weights": ((X, Y, WEIGHTS), {"optimizer": fnn.SGD(0.1)}),
    "weightless-shard": ((X, Y, np.arange(len(X)) < SIZES[0]), {"optimizer": fnn.SGD(0.1)}),
    "balanced": ((X, LABELS), {"loss": "cross_entropy", "class_weight": "balanced"}),
}


@pytest.mark.parametrize("source", [False, True], ids=["arrays", "source"])
@pytest.mark.parametrize("case", CASES)
def test_equals_one_process_on_the_joined_batches(case, source):
    arrays, options = CASES[case]
    options = {"epochs": 2, "shuffle": False, **options}
    own = tuple(array[OWN] for array in arrays)
    together, alone = network(seed=RANK), network(seed=0)
    if source:
        history = fit(together, batches(*own), None, validation_data=batches(*own), **options)
    else:
        weight = own[2] if len(own) > 2 else None
        history = fit(together, *own[:2], sample_weight=weight, validation_data=own, **options)
    expected = fit(
        alone, joined_batches(*arrays), None, validation_data=arrays, comm=None, **options
    )
    assert_agreed((together.get_weights(), dict(history)))
    assert_close(together.get_weights(), alone.get_weights())
    assert_close(history, expected)


@pytest.mark.parametrize(("dtype", "tolerance"), [("float32", 1e-5), ("float64", 1e-12)])
@pytest.mark.parametrize("frozen", [0, 2])
def test_images_draw_the_random_numbers_of_the_joined_batch(dtype, tolerance, frozen):
    images = np.random.default_rng(1).normal(size=(len(X), 6, 6, 2))
    layers = [fnn.RandomFlip(), fnn.Conv2d(5, 3), fnn.LayerNorm(), fnn.ReLU(), fnn.Flatten()]
    layers += [fnn.Dropout(0.4), fnn.Dense(3), fnn.Softmax()]
    together, alone = (
        fnn.Sequential(*layers, input_shape=(6, 6, 2), seed=0, dtype=dtype).freeze(frozen)
        for _ in range(2)
    )
    options = {"loss": "cross_entropy", "optimizer": fnn.SGD(0.1), "shuffle": False, "epochs": 2}
    fit(together, images[OWN], LABELS[OWN], **options)
    fit(alone, joined_batches(images, LABELS), None, comm=None, **options)
    assert_close(together.get_weights(), alone.get_weights(), tolerance)


def test_one_rank_trains_as_no_communicator_does():
    one, plain = network(fnn.BatchNorm()), network(fnn.BatchNorm())
    options = {"epochs": 2, "validation_split": 0.2, "optimizer": fnn.SGD(0.1)}
    assert_close(fit(one, comm=MPI.COMM_SELF, **options), fit(plain, comm=None, **options))
    assert_close(one.get_weights(), plain.get_weights())


def test_each_rank_may_have_its_own_batch_size():
    together, alone = network(), network()
    fit(together, batch_size=SIZES[RANK], epochs=2)
    fit(alone, X, Y, batch_size=len(X), epochs=2, comm=None)
    assert_close(together.get_weights(), alone.get_weights())


def test_running_statistics_are_the_mean_over_all_rows():
    model = fnn.Sequential(fnn.BatchNorm(momentum=1), fnn.Dense(3), input_shape=6, dtype="float64")
    fit(model, batch_size=len(X))
    assert_agreed(model.get_weights())
    np.testing.assert_allclose(model.get_weights()["0.running_mean"], X.mean(axis=0), 1e-12)


def test_all_ranks_go_on_from_the_model_of_rank_0():
    unbroken = network(fnn.Dropout(0.2))
    fit(unbroken, epochs=2)
    resumed = network(fnn.Dropout(0.2))
    fit(resumed)
    resumed = resumed if RANK == 0 else network(fnn.Dropout(0.2), seed=None)
    fit(resumed, loss=None)
    np.testing.assert_equal(resumed.get_weights(), unbroken.get_weights())


def test_a_scaling_fitted_to_each_shard_becomes_that_of_rank_0():
    model = fnn.Sequential(fnn.Rescale.standardize(X[OWN]), fnn.Dense(3), input_shape=6)
    fit(model)
    assert_agreed(model.predict(X))


@pytest.mark.parametrize("everywhere", [True, False])
def test_early_stopping_agrees(everywhere):
    model = network(fnn.BatchNorm(), seed=None if RANK else 0)
    callbacks = [fnn.EarlyStopping(patience=1, min_delta=10)] * (everywhere or RANK == 0)
    history = fit(model, epochs=9, validation_split=0.3, callbacks=callbacks)
    assert_agreed((model.get_weights(), dict(history)))
    assert (len(history["loss"]), history.kept_epoch) == (2, 0)


def test_only_rank_0_prints_and_writes(capsys, tmp_path):
    path = tmp_path / f"{RANK}.safetensors"
    fit(network(), epochs=2, verbose=True, callbacks=fnn.Checkpoint(path))
    assert capsys.readouterr().out.count("epoch") == (2 if RANK == 0 else 0)
    assert path.exists() == (RANK == 0)


def test_an_ensemble_trains_member_by_member(capsys):
    ensemble = fnn.Ensemble(network(), 3)
    fit(ensemble, verbose=True)
    assert_agreed(ensemble.predict(X))
    assert ensemble.spread(X).min() > 0
    assert capsys.readouterr().out.count("member") == (3 if RANK == 0 else 0)


def test_ranks_divide_the_cores_for_the_time_of_the_fit():
    class Watch(fnn.Callback):
        def on_epoch_end(self, model, epoch, scores):
            self.threads = fnn.get_num_threads()

    before, watch = fnn.get_num_threads(), Watch()
    fit(network(), callbacks=watch)
    assert watch.threads <= max(1, os.cpu_count() // RANKS)
    assert fnn.get_num_threads() == before


# Errors. A rank that was left behind would hang the next test, or this one's `assert_agreed`.


class UnpicklableError(Exception):
    def __reduce__(self):
        raise TypeError


@pytest.mark.parametrize(
    ("fault", "message"),
    [
        ({"x": np.where(np.arange(SIZES[RANK])[:, None] == 3, np.nan, X[OWN])}, "NaN in row 3"),
        ({"x": X[:0], "y": Y[:0]}, "x has no rows"),
        ({"batch_size": 0}, "batch_size must be at least 1"),
        ({"epochs": 3}, f"same epochs, but rank 0 has 1 and rank {RANKS - 1} has 3"),
        ({"loss": "mae"}, "same loss"),
        ({"optimizer": fnn.Adam(0.5)}, "same optimizer"),
        ({"validation_split": 0.2}, "same metrics and validation"),
        ({"sample_weight": WEIGHTS[OWN]}, "on all ranks or on none"),
    ],
    ids=lambda value: "-".join(value) if isinstance(value, dict) else "",
)
def test_bad_input_on_one_rank_is_refused_on_all(fault, message):
    model = network(seed=RANK)
    with pytest.raises(ValueError, match=message):
        fit(model, **fault if LAST else {})
    np.testing.assert_equal(model.get_weights(), network(seed=RANK).get_weights())


def test_networks_must_be_alike():
    with pytest.raises(ValueError, match=r"same layers.*ReLU"):
        fit(network(fnn.ReLU()) if LAST else network())
    with pytest.raises(ValueError, match="same dtype"):
        fit(network(dtype="float32" if LAST else "float64"))


@pytest.mark.parametrize("failing", [0, 1])
@pytest.mark.parametrize("hook", ["on_fit_begin", "on_steps", "on_epoch_end", "on_fit_end"])
def test_an_error_in_a_callback_ends_all_ranks(hook, failing):
    def fail(*_):
        raise UnpicklableError("out of paper")

    callback = fnn.Callback()
    if failing == RANK:
        setattr(callback, hook, fail)
    kind = UnpicklableError if failing == RANK else RuntimeError
    where = "" if failing == RANK else f"on rank {failing}: UnpicklableError: "
    with pytest.raises(kind, match=f"^{where}out of paper$"):
        fit(network(), epochs=2, callbacks=callback)


@pytest.mark.parametrize("step", [1, 3, 4])  # rank 1 has rows, has none, and all are done
@pytest.mark.parametrize("kind", [OSError, KeyboardInterrupt])
def test_an_error_in_any_step_leaves_the_same_weights_everywhere(kind, step):
    class Fail(fnn.Callback):
        def on_steps(self, done, total):
            if RANK == 1 and done == step:
                raise kind("enough")

    model = network()
    with pytest.raises(kind, match="enough"):
        fit(model, callbacks=Fail())
    assert_agreed(model.get_weights())


@pytest.mark.parametrize("index", [0, 1])
@pytest.mark.parametrize("validating", [False, True])
def test_a_bad_batch_in_one_source_ends_all_ranks(validating, index):
    good = batches(X[OWN], Y[OWN])
    bad = [(x * np.inf if LAST and i == index else x, y) for i, (x, y) in enumerate(good)]
    model = network()
    with pytest.raises(ValueError, match=f"batch {index} of .*infinite"):
        fit(model, good if validating else bad, None, validation_data=bad if validating else good)
    np.testing.assert_equal(model.get_weights(), network().get_weights())


def test_divergence_on_one_rank_ends_all():
    model = network(dtype="float32")
    with pytest.raises(FloatingPointError, match="diverged in step 2"):
        fit(
            model,
            y=np.where(LAST & (np.arange(SIZES[RANK])[:, None] == 9), 1e30, Y[OWN]),
            shuffle=False,
        )
    assert_agreed(model.get_weights())
    assert np.isfinite(model.predict(X)).all()


def test_a_missing_folder_on_rank_0_ends_all(tmp_path):
    with pytest.raises(ValueError, match="existing folder"):
        fit(network(), callbacks=fnn.Checkpoint(tmp_path / "missing" / "model.safetensors"))


@pytest.mark.parametrize("comm", [True, MPI.COMM_NULL])
def test_comm_must_be_a_communicator(comm):
    with pytest.raises(TypeError, match="comm must be a communicator"):
        fit(network(), comm=comm)
