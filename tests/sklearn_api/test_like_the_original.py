"""With the same arguments and `random_state`, a fit follows scikit-learn's own to rounding."""

import numpy as np
import pytest

pytest.importorskip("sklearn")

from scipy import sparse
from sklearn import datasets, neural_network
from sklearn.model_selection import train_test_split
from sklearn.preprocessing import scale

import fastnn.sklearn

pytestmark = pytest.mark.filterwarnings("ignore::sklearn.exceptions.ConvergenceWarning")

_rng = np.random.default_rng(0)
X = _rng.normal(size=(230, 7))
SIGNAL = X[:, :3] + 0.3 * _rng.normal(size=(230, 3))
WEIGHTS = _rng.uniform(0, 3, 230) * (_rng.random(230) > 0.1)
TASKS = {
    "binary": ("MLPClassifier", np.where(SIGNAL[:, 0] > 0.5, "yes", "no"), {}),
    "multiclass": ("MLPClassifier", np.array([7, -2, 30])[SIGNAL.argmax(axis=1)], {}),
    "multilabel": ("MLPClassifier", (SIGNAL > 0).astype(int), {}),
    "regression": ("MLPRegressor", SIGNAL[:, 0], {}),
    "multioutput": ("MLPRegressor", SIGNAL, {}),
    "poisson": ("MLPRegressor", _rng.poisson(np.exp(SIGNAL[:, :2] / 2)), {"loss": "poisson"}),
}
SGD = {"solver": "sgd", "learning_rate_init": 0.02}
OPTIONS = {
    "defaults": {},
    "adam": {"beta_1": 0.5, "beta_2": 0.9, "epsilon": 1e-2, "learning_rate_init": 0.01},
    "alpha": {"alpha": 3.0, "batch_size": 50},
    "deep-tanh": {"hidden_layer_sizes": [9, 5], "activation": "tanh", "shuffle": False},
    "logistic": {"hidden_layer_sizes": 11, "activation": "logistic"},
    "identity": {"activation": "identity"},
    "no-hidden-layer": {"hidden_layer_sizes": ()},
    "nesterov": SGD,
    "momentum": {**SGD, "momentum": 1.0, "nesterovs_momentum": False},
    "no-momentum": {**SGD, "momentum": 0, "alpha": 1.0},
    "invscaling": {**SGD, "learning_rate": "invscaling", "power_t": 0.2},
    "adaptive": {
        **SGD,
        "learning_rate": "adaptive",
        "tol": 9,
        "n_iter_no_change": 1,
        "max_iter": 30,
    },
    "stalling": {"tol": 0.05, "n_iter_no_change": 2},
    "early-stopping": {"early_stopping": True, "n_iter_no_change": 2, "tol": 0.05, "max_iter": 30},
}


def pair(task, **options):
    name, _, own = TASKS[task]
    options = {"random_state": 3, "max_iter": 8, **own, **options}
    return [getattr(module, name)(**options) for module in (fastnn.sklearn, neural_network)]


def assert_alike(ours, theirs, tolerance=1e-9):
    for name in ("coefs_", "intercepts_"):
        for found, expected in zip(getattr(ours, name), getattr(theirs, name), strict=True):
            np.testing.assert_allclose(found, expected, tolerance, tolerance)
    for name in ("n_iter_", "t_", "n_layers_", "n_outputs_", "out_activation_", "classes_"):
        np.testing.assert_equal(getattr(ours, name, None), getattr(theirs, name, None), name)
    if hasattr(theirs, "classes_"):
        np.testing.assert_array_equal(ours.predict(X), theirs.predict(X), strict=True)
        np.testing.assert_allclose(ours.predict_proba(X), theirs.predict_proba(X), tolerance)
        np.testing.assert_allclose(ours.predict_log_proba(X), np.log(ours.predict_proba(X)))
    else:
        np.testing.assert_allclose(ours.predict(X), theirs.predict(X), tolerance, tolerance)


@pytest.mark.parametrize("task", TASKS)
def test_the_arguments_and_their_defaults(task):
    ours, theirs = pair(task)
    assert ours.get_params().items() >= theirs.get_params().items()
    assert repr(ours) == repr(theirs)


def test_the_positional_arguments():
    assert fastnn.sklearn.MLPClassifier((5,), "tanh").activation == "tanh"
    assert fastnn.sklearn.MLPRegressor("poisson", (5,), "tanh").hidden_layer_sizes == (5,)


@pytest.mark.parametrize("weights", [None, WEIGHTS], ids=["plain", "weighted"])
@pytest.mark.parametrize("options", OPTIONS)
@pytest.mark.parametrize("task", TASKS)
def test_fit(task, options, weights):
    ours, theirs = (one.fit(X, TASKS[task][1], weights) for one in pair(task, **OPTIONS[options]))
    assert_alike(ours, theirs)
    # The penalty's value is interpolated within an epoch, so the gap grows with alpha.
    np.testing.assert_allclose(ours.loss_curve_, theirs.loss_curve_, 0, 1e-2 * ours.alpha)
    assert ours.loss_ == ours.loss_curve_[-1]
    for name in ("best_loss_", "validation_scores_", "best_validation_score_"):
        assert getattr(ours, name) == pytest.approx(getattr(theirs, name), abs=1e-2 * ours.alpha)


@pytest.mark.parametrize("task", TASKS)
def test_the_loss_of_whole_batches_is_exact(task):
    ours, theirs = (one.fit(X, TASKS[task][1]) for one in pair(task, alpha=5, batch_size=len(X)))
    np.testing.assert_allclose(ours.loss_curve_, theirs.loss_curve_, 1e-12)


@pytest.mark.parametrize("weights", [None, WEIGHTS], ids=["plain", "weighted"])
@pytest.mark.parametrize("task", [task for task in TASKS if task != "multioutput"])
def test_lbfgs(task, weights):
    both = pair(task, solver="lbfgs", alpha=0.5, activation="tanh")
    ours, theirs = (one.fit(X, TASKS[task][1], weights) for one in both)
    assert_alike(ours, theirs)
    assert ours.loss_ == pytest.approx(theirs.loss_, 1e-9)


def test_lbfgs_finds_the_ridge_solution_for_several_outputs():
    """scikit-learn's line search sees a mean over outputs beside the gradient of their sum."""
    options = {"solver": "lbfgs", "hidden_layer_sizes": (), "alpha": 40, "tol": 1e-9}
    ours = pair("multioutput", max_iter=200, **options)[0].fit(X, SIGNAL)
    centred = X - X.mean(axis=0)
    ridge = np.linalg.solve(centred.T @ centred + 40 * np.eye(7), centred.T @ SIGNAL)
    np.testing.assert_allclose(ours.coefs_[0], ridge, atol=1e-4)
    error = np.mean((ours.predict(X) - SIGNAL) ** 2)
    assert ours.loss_ == pytest.approx((error + 40 * np.sum(ours.coefs_[0] ** 2) / len(X)) / 2)


@pytest.mark.parametrize("options", ["defaults", "invscaling", "adaptive"])
@pytest.mark.parametrize("task", TASKS)
def test_partial_fit(task, options):
    y, both = TASKS[task][1], pair(task, **OPTIONS[options])
    classes = {"classes": np.unique(y) if y.ndim == 1 else range(3)}
    first = classes if TASKS[task][0] == "MLPClassifier" else {}
    for one in both:
        one.partial_fit(X[:2], y[:2], **first)  # which lacks a class
        for rows in np.array_split(np.arange(len(X)), 6):
            one.partial_fit(X[rows], y[rows])
    assert_alike(*both)
    assert len(both[0].loss_curve_) == 7


@pytest.mark.parametrize(
    "change",
    [{}, {"alpha": 1.0}, {"activation": "tanh"}, {"solver": "sgd"}, {"solver": "lbfgs"}],
    ids=str,
)
@pytest.mark.parametrize("early_stopping", [False, True])
def test_warm_start(change, early_stopping):
    y, both = (
        TASKS["multiclass"][1],
        pair("multiclass", warm_start=True, early_stopping=early_stopping),
    )
    for one in both:
        one.fit(X, y).set_params(**change).fit(X[::-1], y[::-1])
    assert_alike(*both)
    assert len(both[0].loss_curve_) == len(both[1].loss_curve_)


def test_edited_weights_are_used():
    y, both = TASKS["regression"][1], pair("regression")
    for one in both:
        one.fit(X, y)
        one.coefs_[0][2:] = 0
        one.intercepts_ = [np.ones(100), np.zeros(1)]
    assert_alike(*both)
    for one in both:
        one.coefs_[1] = one.coefs_[1] / 2
        one.partial_fit(X, y)
    assert_alike(*both)


@pytest.mark.parametrize("weights", [None, WEIGHTS], ids=["plain", "weighted"])
@pytest.mark.parametrize("options", [{"batch_size": 16}, {"solver": "lbfgs"}], ids=str)
def test_a_sparse_matrix_too_large_to_make_dense_at_once(options, weights):
    wide = sparse.random_array((len(X), 40_000), density=1e-3, format="csc", rng=0)
    both = pair("multiclass", hidden_layer_sizes=3, activation="tanh", max_iter=2, **options)
    ours, theirs = (one.fit(wide, TASKS["multiclass"][1], weights) for one in both)
    np.testing.assert_allclose(ours.predict_proba(wide), theirs.predict_proba(wide), 1e-9)
    hidden = np.tanh(wide @ theirs.coefs_[0] + theirs.intercepts_[0])
    np.testing.assert_allclose(ours.hidden_features(wide), hidden, atol=1e-9)


@pytest.mark.parametrize("solver", ["adam", "sgd", "lbfgs"])
@pytest.mark.parametrize(
    ("name", "load"),
    [("MLPClassifier", datasets.load_digits), ("MLPRegressor", datasets.load_diabetes)],
)
def test_scores_in_float32_over_several_seeds(name, load, solver):
    x, y = load(return_X_y=True)
    y = y if name == "MLPClassifier" else scale(y)
    x_fit, x_test, y_fit, y_test = train_test_split(scale(x).astype("f4"), y, random_state=0)

    def mean_score(module):
        fits = (getattr(module, name)(solver=solver, max_iter=20, random_state=s) for s in range(3))
        return np.mean([one.fit(x_fit, y_fit).score(x_test, y_test) for one in fits])

    assert mean_score(fastnn.sklearn) == pytest.approx(mean_score(neural_network), abs=0.005)
