"""Runs the examples as a user does, on the first images of Debian's Fashion-MNIST."""

import gzip
import re
import runpy
import subprocess
import sys
from pathlib import Path
from types import SimpleNamespace

import numpy as np
import pytest

EXAMPLES = Path(__file__).parents[2] / "examples"
FILES = [
    f"{part}-{kind}-ubyte" for part in ("train", "t10k") for kind in ("images-idx3", "labels-idx1")
]


@pytest.fixture(scope="session")
def data():
    """The module examples/data.py."""
    return SimpleNamespace(**runpy.run_path(str(EXAMPLES / "data.py")))


@pytest.fixture
def write_folder(tmp_path):
    """Writes four arrays as the files of Fashion-MNIST, and returns their folder."""

    def write(arrays, *, gzipped=False):
        for name, array in zip(FILES, arrays, strict=True):
            shape = array.shape[:3]
            content = bytes([0, 0, 8, len(shape)]) + np.array(shape, ">u4").tobytes()
            content += array.tobytes()
            if gzipped:
                name, content = f"{name}.gz", gzip.compress(content)
            (tmp_path / name).write_bytes(content)
        return tmp_path

    return write


@pytest.fixture(scope="session")
def fashion_mnist(data):
    return data.fashion_mnist(data.DEBIAN_FOLDER)


@pytest.fixture
def fashion_folder(fashion_mnist, write_folder):
    """A folder with that many training and test images."""

    def write(train, test):
        rows = (train, train, test, test)
        return write_folder(array[:n] for array, n in zip(fashion_mnist, rows, strict=True))

    return write


@pytest.fixture
def run(tmp_path):
    """Runs an example, and returns the figures that it printed as "label: number"."""

    def run(script, *arguments):
        command = [sys.executable, EXAMPLES / script, *map(str, arguments)]
        done = subprocess.run(command, cwd=tmp_path, capture_output=True, text=True, timeout=900)
        assert done.returncode == 0, done.stderr
        figures = re.findall(r"^(.+): ([\d.]+)", done.stdout, re.M)
        print(done.stdout)
        return {label: float(number) for label, number in figures}

    return run
