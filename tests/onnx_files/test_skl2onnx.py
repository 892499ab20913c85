"""scikit-learn's networks as skl2onnx writes them."""

import numpy as np
import pytest
from graphs import kinds
from skl2onnx import to_onnx
from sklearn.neural_network import MLPClassifier, MLPRegressor
from sklearn.pipeline import make_pipeline
from sklearn.preprocessing import MinMaxScaler, StandardScaler
from sklearn.tree import DecisionTreeClassifier

import fastnn as fnn
from reference.checks import assert_close

pytestmark = pytest.mark.filterwarnings("ignore::sklearn.exceptions.ConvergenceWarning")

X = np.random.default_rng(0).normal(3, 2, (60, 5))
SMALL = {"hidden_layer_sizes": (7, 6), "max_iter": 5, "random_state": 0}
LABELS = {
    "two": X[:, 0].round() % 2,
    "strings": np.array(["ant", "bee", "cat"])[X[:, :3].argmax(axis=1)],
    "multi-label": X[:, :3] > 3,
}


def imported(estimator, path, dtype="float32", **options):
    path.write_bytes(to_onnx(estimator, X[:1].astype(dtype), **options).SerializeToString())
    return fnn.from_onnx(path)


@pytest.mark.parametrize("opset", [9, None])
@pytest.mark.parametrize("zipmap", [True, False])
@pytest.mark.parametrize("labels", LABELS)
def test_a_classifier_gives_probabilities_and_trains_on(labels, zipmap, opset, path):
    y, many = LABELS[labels], labels == "multi-label"
    classifier = MLPClassifier(**SMALL).fit(X, y)
    model = imported(classifier, path, options={"zipmap": zipmap}, target_opset=opset)
    assert kinds(model) == [*["Dense", "ReLU"] * 2, "Dense", "Sigmoid" if many else "Softmax"]
    assert_close(model.predict(X), classifier.predict_proba(X))
    classes = model.predict_classes(X)
    np.testing.assert_array_equal(
        classes if many else classifier.classes_[classes], classifier.predict(X)
    )

    targets = y if many else np.searchsorted(classifier.classes_, y)
    loss = "binary_cross_entropy" if many else "cross_entropy"
    losses = model.fit(X, targets, loss=loss, epochs=10, verbose=False)["loss"]
    assert losses[-1] < losses[0]


@pytest.mark.parametrize("activation", ["identity", "logistic", "tanh", "relu"])
@pytest.mark.parametrize("outputs", [1, 3])
def test_a_regressor_gives_a_row_of_outputs(outputs, activation, dtype, path):
    regressor = MLPRegressor(activation=activation, **SMALL).fit(X, X[:, :outputs].squeeze())
    model = imported(regressor, path, dtype)
    assert model.dtype == dtype
    assert_close(model.predict(X), regressor.predict(X).reshape(60, outputs))


def test_the_scalers_of_a_pipeline_become_one_layer(dtype, path):
    pipeline = make_pipeline(StandardScaler(), MinMaxScaler(), MLPClassifier(**SMALL))
    model = imported(pipeline.fit(X, LABELS["strings"]), path, dtype)
    assert kinds(model)[:2] == ["Rescale", "Dense"]
    assert_close(model.predict(X), pipeline.predict_proba(X))


def test_another_estimator_is_refused_by_name(path):
    with pytest.raises(ValueError, match=r"does not support: ai\.onnx\.ml\.TreeEnsembleClassifier"):
        imported(DecisionTreeClassifier().fit(X, LABELS["strings"]), path)
