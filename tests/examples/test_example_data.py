"""The examples read Fashion-MNIST's files, and name the one that is at fault."""

import numpy as np
import pytest


@pytest.fixture
def arrays(rng):
    shapes = [(5, 4, 3, 1), (5,), (2, 4, 3, 1), (2,)]
    return [rng.integers(256, size=shape, dtype=np.uint8) for shape in shapes]


@pytest.mark.parametrize("gzipped", [False, True])
def test_files_are_read(data, write_folder, arrays, gzipped):
    split = data.fashion_mnist(write_folder(arrays, gzipped=gzipped))
    for read, written in zip(split, arrays, strict=True):
        np.testing.assert_array_equal(read, written, strict=True)


def test_a_missing_file_is_named(data, tmp_path):
    with pytest.raises(SystemExit, match=r"train-images-idx3-ubyte\.gz.*No such file"):
        data.fashion_mnist(tmp_path)


@pytest.mark.parametrize("gzipped", [False, True])
@pytest.mark.parametrize(
    "damage",
    [lambda old: old[:-1], lambda old: b"", lambda old: b"<html>Not found</html>"],
    ids=["cut", "empty", "foreign"],
)
def test_a_damaged_file_is_named(data, write_folder, arrays, gzipped, damage):
    folder = write_folder(arrays, gzipped=gzipped)
    (path,) = folder.glob("t10k-labels*")
    path.write_bytes(damage(path.read_bytes()))
    with pytest.raises(SystemExit, match=path.name):
        data.fashion_mnist(folder)
