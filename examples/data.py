"""The labelled images that several examples share, as uint8 arrays: (n, height, width, 1)."""

import argparse
import gzip
import math
import zlib
from pathlib import Path
from typing import NamedTuple

import numpy as np

DEBIAN_FOLDER = "/usr/share/datasets/fashion-mnist"  # apt install dataset-fashion-mnist


class Split(NamedTuple):
    x_train: np.ndarray
    y_train: np.ndarray
    x_test: np.ndarray
    y_test: np.ndarray


def digits() -> Split:
    """scikit-learn's 1,797 handwritten digits of 8 x 8 pixels, a quarter of them for testing."""
    from sklearn.datasets import load_digits
    from sklearn.model_selection import train_test_split

    x, y = load_digits(return_X_y=True)
    x = x.astype(np.uint8).reshape(-1, 8, 8, 1)
    x_train, x_test, y_train, y_test = train_test_split(x, y, stratify=y, random_state=0)
    return Split(x_train, y_train, x_test, y_test)


def fashion_mnist(folder: str) -> Split:
    """The four Fashion-MNIST files in a folder, gzipped or not. A fault ends the program."""
    arrays = []
    for part in ("train", "t10k"):
        arrays.append(_read_idx(Path(folder, f"{part}-images-idx3-ubyte"), axes=3)[..., None])
        arrays.append(_read_idx(Path(folder, f"{part}-labels-idx1-ubyte"), axes=1))
    return Split(*arrays)


def fashion_parser(description: str | None, epochs: int) -> argparse.ArgumentParser:
    """The command line of an example that trains on Fashion-MNIST."""
    parser = argparse.ArgumentParser(description=description)
    parser.add_argument("folder", nargs="?", default=DEBIAN_FOLDER, help="default: %(default)s")
    parser.add_argument("--epochs", type=int, default=epochs, help="default: %(default)s")
    return parser


def _read_idx(path: Path, axes: int) -> np.ndarray:
    """An IDX file of bytes: 0, 0, 8, the number of axes, their big-endian sizes, the values."""
    path = path.expanduser()
    try:
        if path.is_file():
            content = path.read_bytes()
        else:
            path = path.with_suffix(".gz")
            content = gzip.decompress(path.read_bytes())
        shape = np.frombuffer(content, ">u4", count=axes, offset=4).tolist()
        values = np.frombuffer(content, np.uint8, offset=4 + 4 * axes)
        if content[:4] != bytes([0, 0, 8, axes]) or len(values) != math.prod(shape):
            raise ValueError("it is cut short, or no IDX file of bytes")
    except (OSError, EOFError, ValueError, zlib.error) as error:
        raise SystemExit(f"cannot read the Fashion-MNIST file {path}: {error}") from error
    return values.reshape(shape)
