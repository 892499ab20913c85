"""Files that are damaged, of another kind or too new, and weights in files of their own."""

import pickle
import zipfile

import numpy as np
import onnx
import pytest

import fastnn as fnn
from reference.checks import assert_same_bits


@pytest.fixture
def model():
    return fnn.MLP(3, [4], 2, seed=0)


@pytest.fixture
def split(model, tmp_path):
    """A file in a folder of its own, beside the weights.data that it names."""
    path = tmp_path / "folder" / "model.onnx"
    path.parent.mkdir()
    model.to_onnx(path)
    options = {"save_as_external_data": True, "location": "weights.data", "size_threshold": 0}
    onnx.save(onnx.load(path), path, **options)
    return path


def test_other_kinds_of_file_are_named(model, path):
    path.write_bytes(pickle.dumps(model))
    with pytest.raises(ValueError, match="it is a pickle"):
        fnn.from_onnx(path)
    with zipfile.ZipFile(path, "w") as archive:
        archive.writestr("data.pkl", "")
    with pytest.raises(ValueError, match="it is a zip archive"):
        fnn.from_onnx(path)
    model.export(path)
    with pytest.raises(ValueError, match=r"it is a \.fnn file"):
        fnn.from_onnx(path)
    model.save(path)
    with pytest.raises(ValueError, match="no ONNX file"):
        fnn.from_onnx(path)
    with pytest.raises(FileNotFoundError):
        fnn.from_onnx(path.with_name("absent.onnx"))


def test_a_model_in_memory_is_no_path(model, path):
    model.to_onnx(path)
    for given in path.read_bytes(), onnx.load(path):
        with pytest.raises(TypeError, match=f"must name a file, got {type(given).__name__}"):
            fnn.from_onnx(given)


def test_a_file_cut_off_anywhere_is_refused(model, path):
    model.to_onnx(path)
    proto = onnx.load(path)
    proto.ClearField("metadata_props")  # without this last field, the rest is a whole file
    content = proto.SerializeToString()
    for size in range(len(content)):
        path.write_bytes(content[:size])
        with pytest.raises(ValueError, match="cut off"):
            fnn.from_onnx(path)


def test_a_damaged_file_gives_a_model_or_a_value_error(path, rng):
    block = fnn.Residual(fnn.Conv1d(2, 2, padding="same"), fnn.BatchNorm(), fnn.GELU())
    layers = block, fnn.AvgPool1d(2), fnn.Upsample(2), fnn.Reshape((2, 4)), fnn.Dense(1)
    fnn.Sequential(*layers, input_shape=(4, 2), seed=0).to_onnx(path)
    content, refused = np.fromfile(path, np.uint8), 0
    for place in range(len(content)):
        damaged = content.copy()
        damaged[place] ^= 1 << rng.integers(8)
        damaged.tofile(path)
        try:
            fnn.from_onnx(path)
        except ValueError:
            refused += 1
    assert refused > len(content) / 2


def test_newer_versions_are_refused(model, path):
    model.to_onnx(path)
    proto = onnx.load(path)
    proto.opset_import[0].version = 999
    onnx.save(proto, path)
    with pytest.raises(ValueError, match=r"opset 999, .* needs a newer onnx"):
        fnn.from_onnx(path)
    proto.ir_version = 999
    onnx.save(proto, path)
    with pytest.raises(ValueError, match=r"format version 999, .* needs a newer onnx"):
        fnn.from_onnx(path)


def test_external_weights_are_found_beside_the_model(model, split, monkeypatch):
    assert_same_bits(fnn.from_onnx(split).get_weights(), model.get_weights())
    monkeypatch.chdir(split.parent)
    assert_same_bits(fnn.from_onnx(split.name).get_weights(), model.get_weights())


@pytest.mark.parametrize("way", ["relative", "absolute", "link", "linked-folder"])
def test_weights_outside_the_folder_are_refused(way, split, tmp_path):
    outside = (split.parent / "weights.data").rename(tmp_path / "weights.data")
    (split.parent / "link").symlink_to(outside)
    (split.parent / "up").symlink_to(tmp_path)
    places = {
        "relative": "../weights.data",
        "absolute": outside,
        "linked-folder": "up/weights.data",
    }
    proto = onnx.load(split, load_external_data=False)
    for tensor in proto.graph.initializer:
        (location,) = (entry for entry in tensor.external_data if entry.key == "location")
        location.value = str(places.get(way, way))
    split.write_bytes(proto.SerializeToString())
    with pytest.raises(ValueError, match=r"external weights .* in the model's folder"):
        fnn.from_onnx(split)


def test_external_weights_that_are_cut_off_or_missing_are_refused(split):
    weights = split.parent / "weights.data"
    weights.write_bytes(weights.read_bytes()[:-4])
    with pytest.raises(ValueError, match="external weights must be in a whole"):
        fnn.from_onnx(split)
    weights.unlink()
    with pytest.raises(ValueError, match=r"external weights .*weights\.data"):
        fnn.from_onnx(split)
