"""Whatever is missing for a GPU, the error says what to do. Nothing falls back to the CPU."""

import os
import subprocess
import sys
from pathlib import Path

import numpy as np
import pytest

import fastnn as fnn

BUILT = Path(fnn._native.__file__).with_name("libfastnn_cuda.so")


def last_words(**environment):
    """Of a process without CuPy that asks for a model on the GPU."""
    code = """if True:
        import sys
        sys.modules["cupy"] = None
        import fastnn
        assert fastnn.config()["devices"] == ["cpu"]
        fastnn.MLP(2, 2, 2, device="cuda")
    """
    environment = os.environ | {name: str(value) for name, value in environment.items()}
    done = subprocess.run([sys.executable, "-c", code], env=environment, capture_output=True)
    return done.stderr.decode().splitlines()[-1]


def test_without_a_cuda_build(tmp_path):
    words = last_words(FASTNN_CUDA_LIBRARY=tmp_path / "absent.so")
    assert words.startswith("RuntimeError: this fastnn was built without CUDA")
    assert "put nvcc on the PATH" in words


@pytest.mark.skipif(not BUILT.exists(), reason="needs a build with CUDA")
def test_the_real_library_loads_and_misses_the_driver_or_the_gpu():
    words = last_words(FASTNN_CUDA_LIBRARY="", CUDA_VISIBLE_DEVICES="")
    assert words.startswith(("RuntimeError: there is no NVIDIA driver", "RuntimeError: no GPU"))
    assert "nvidia-smi" in words


@pytest.mark.cuda
def test_without_a_gpu():
    assert last_words(CUDA_VISIBLE_DEVICES="").startswith("RuntimeError: no GPU is visible")


@pytest.mark.cuda
def test_without_cupy():
    assert last_words().endswith('pip install ".[cuda]"')


@pytest.mark.parametrize("device", ["gpu", "cuda:", "cuda:-1", "CUDA", 0, None])
def test_an_unknown_device(device):
    with pytest.raises(ValueError, match='device must be "cpu", "cuda" or'):
        fnn.MLP(2, 2, 2).to(device)


def test_tf32_is_not_for_the_cpu():
    with pytest.raises(ValueError, match="needs a GPU"):
        fnn.MLP(2, 2, 2, precision="tf32")
    with pytest.raises(ValueError, match="needs a GPU"):
        fnn.ops.matmul(np.eye(2), np.eye(2), precision="tf32")
    with pytest.raises(ValueError, match="precision must be one of 'full', 'tf32'"):
        fnn.ops.conv1d(np.ones((1, 2, 1)), np.ones((1, 1, 1)), precision="half")
