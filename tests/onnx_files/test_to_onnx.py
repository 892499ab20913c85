"""Exported files pass the checker, give the model's outputs in ONNX Runtime, and import again."""

import os
import subprocess
import sys

import numpy as np
import onnx
import pytest
from graphs import kinds, operators, run
from hypothesis import assume, given, settings
from hypothesis import strategies as st

import fastnn as fnn
from reference import cases, strategies
from reference.checks import assert_close, assert_same_bits
from reference.twins import twin

TRAINING_AIDS = [fnn.Dropout(0.3), fnn.RandomFlip(), fnn.RandomShift(2)]


def build(*layers, shape, dtype="float32"):
    """With no weight or statistic left at 0 or 1, where leaving it out would not show."""
    model, rng = (
        fnn.Sequential(*layers, input_shape=shape, dtype=dtype, seed=0),
        np.random.default_rng(1),
    )
    model.set_weights(
        {
            name: values + rng.uniform(0.1, 0.5, values.shape)
            for name, values in model.get_weights().items()
            if values.ndim == 1
        }
    )
    return model


def check(model, path, channels_last=True):
    model.to_onnx(path, channels_last=channels_last)
    onnx.checker.check_model(path, full_check=True)
    again = fnn.from_onnx(path, channels_last=True)
    axis = -1 if channels_last else 1
    for rows in 1, 3:
        x = np.random.default_rng(rows).standard_normal((rows, *model.input_shape), np.float32)
        expected = model.predict(x)
        assert_close(np.moveaxis(run(path, np.moveaxis(x, -1, axis).copy()), axis, -1), expected)
        assert_close(again.predict(x), expected)
    return again


@pytest.mark.parametrize("channels_last", [True, False])
@pytest.mark.parametrize(("layer", "shape"), cases.LAYERS)
def test_layer(layer, shape, channels_last, path):
    check(build(twin(layer), shape=shape), path, channels_last)


def test_the_cases_cover_every_layer():
    covered = {type(case.values[0]).__name__ for case in cases.LAYERS}
    covered |= {type(layer).__name__ for layer in TRAINING_AIDS}
    assert covered == set(fnn.layers.__all__) - {"Layer"}


@pytest.mark.parametrize("layer", TRAINING_AIDS, ids=repr)
def test_training_aids_do_nothing(layer, path):
    check(build(layer, shape=(5, 6, 2)), path)


@pytest.mark.parametrize(
    "layer",
    [
        *map(twin, cases.ACTIVATIONS),
        fnn.BatchNorm(),
        fnn.LayerNorm(),
        fnn.Rescale(np.linspace(1, 2, 36), 3),
        fnn.Residual(fnn.Dense(36)),
        fnn.Reshape((9, 4)),
    ],
    ids=repr,
)
def test_layer_on_a_flattened_image(layer, path):
    check(build(fnn.Conv2d(3, 2), fnn.Flatten(), layer, fnn.Dense(2), shape=(4, 5, 2)), path)


@pytest.mark.parametrize("channels_last", [True, False])
@pytest.mark.parametrize("name", cases.NETWORKS)
def test_network(name, channels_last, dtype, path):
    shape, layers, _ = cases.NETWORKS[name]
    check(build(*twin(layers), shape=shape, dtype=dtype), path, channels_last)


@pytest.mark.parametrize("name", ["regression", "lenet", "resnet"])
def test_a_round_trip_keeps_layers_and_weights(name, path):
    shape, layers, _ = cases.NETWORKS[name]
    model = build(*twin(layers), shape=shape)
    again = check(model, path)
    assert kinds(again) == kinds(model)
    assert_same_bits(again.get_weights(), model.get_weights())
    assert operators(path).count("Transpose") == (len(shape) > 1)


def test_layers_spelled_as_several_nodes_come_back_as_one(path):
    layers = (
        fnn.GELU(),
        fnn.SiLU(),
        fnn.Softplus(2.5),
        fnn.Dropout(0.3),
        fnn.BatchNorm(momentum=0.3),
    )
    assert check(build(*layers, shape=4), path).layers == layers


@pytest.mark.parametrize("padding", ["same", "causal"])
@pytest.mark.parametrize("length", [8, 9])
def test_padding_by_name_with_a_stride(padding, length, path):
    check(build(fnn.Conv1d(2, 4, stride=2, padding=padding), shape=(length, 3)), path)


@pytest.mark.parametrize("kind", ["Conv1d", "Conv2d", "ConvTranspose1d", "ConvTranspose2d"])
@settings(max_examples=40)
@given(data=st.data())
def test_convolution_of_any_geometry(kind, data, tmp_path_factory):
    shape, channels, kernel, options = data.draw(strategies.convolutions(int(kind[-2])))
    if "Transpose" in kind:
        limits = map(max, options["stride"], options["dilation"])
        options["output_padding"] = data.draw(st.tuples(*(st.integers(0, n - 1) for n in limits)))
    try:
        model = build(getattr(fnn, kind)(channels, kernel, **options), shape=shape)
    except ValueError as error:
        assume("crops all" not in str(error))
        raise
    check(model, tmp_path_factory.getbasetemp() / "window.onnx")


@pytest.mark.parametrize("kind", ["MaxPool1d", "MaxPool2d", "AvgPool1d", "AvgPool2d"])
@settings(max_examples=25)
@given(data=st.data())
def test_pooling_of_any_geometry(kind, data, tmp_path_factory):
    shape, kernel, stride, padding = data.draw(strategies.poolings(int(kind[-2])))
    model = build(getattr(fnn, kind)(kernel, stride, padding=padding), shape=shape)
    check(model, tmp_path_factory.getbasetemp() / "window.onnx")


@pytest.mark.parametrize(
    ("start", "input_dtype"), [(1.7e9, "float64"), (1.7e9, "int64"), (1e6, "float32"), (0, "uint8")]
)
def test_data_far_from_zero_is_standardized_before_it_is_narrowed(start, input_dtype, path):
    x = (start + np.arange(100)[:, None]).astype(input_dtype)
    fnn.Sequential(fnn.Rescale.standardize(x), input_shape=1).to_onnx(path, input_dtype=input_dtype)
    onnx.checker.check_model(path, full_check=True)
    evenly_spaced = (np.arange(100)[:, None] - 49.5) / np.arange(100).std()
    assert_close(run(path, x), evenly_spaced)
    assert_close(fnn.from_onnx(path).predict(x), evenly_spaced)


def test_an_autoencoder_answers_in_the_units_of_its_data(path):
    encoder = [fnn.Rescale([0.5, 2, 4], [1, 0, -3]), fnn.Dense(2), fnn.Tanh()]
    check(fnn.AutoEncoder(encoder, [fnn.Dense(3)], input_shape=3, seed=0), path)


def test_a_failed_export_leaves_the_old_file(path, monkeypatch):
    model = fnn.MLP(2, [], 1, dtype="float64")
    model.to_onnx(path)
    before = path.read_bytes()
    with pytest.raises(ValueError, match="input_dtype must be a real type"):
        model.to_onnx(path, input_dtype="complex64")
    model.set_weights({"0.bias": [1e300]})
    with pytest.raises(ValueError, match=r"'0\.bias' is too large for float32"):
        model.to_onnx(path)
    monkeypatch.setattr("fastnn.onnx.writer._MAX_WEIGHTS", 2)
    with pytest.raises(ValueError, match="holds at most 2 weights, got 3"):
        model.to_onnx(path)
    assert path.read_bytes() == before
    assert os.listdir(path.parent) == [path.name]


@pytest.mark.parametrize("call", ["fnn.from_onnx('a')", "fnn.MLP(2, [], 1).to_onnx('a')"])
def test_without_the_extra_the_error_has_the_install_command(call, tmp_path):
    script = f"import sys; sys.modules['onnx'] = None; import fastnn as fnn; {call}"
    done = subprocess.run(
        [sys.executable, "-c", script], capture_output=True, text=True, cwd=tmp_path
    )
    assert 'pip install ".[onnx]"' in done.stderr.splitlines()[-1]
