import os
import subprocess
import sys

import pytest
from fresh_process import TESTS, run_python

from fastnn import _native

AVAILABLE = _native.instruction_sets()
REPORT = "from fastnn import _native; print(_native.instruction_set())"


@pytest.mark.parametrize("name", [name for name in AVAILABLE if name != _native.instruction_set()])
def test_kernels_and_networks_on_another_instruction_set(name):
    """A process keeps one instruction set, so each of the others gets a pytest of its own."""
    options = ["-q", "--maxfail=5", "--tb=short", "-p", "no:cacheprovider"]
    result = subprocess.run(
        [sys.executable, "-m", "pytest", *options, TESTS / "kernels", TESTS / "networks"],
        env={**os.environ, "FASTNN_ISA": name},
        capture_output=True,
        text=True,
    )
    assert result.returncode == 0, result.stdout + result.stderr


def test_the_default_is_the_best_available():
    assert run_python(REPORT, FASTNN_ISA=None) == AVAILABLE[0]
    assert AVAILABLE[-1] == "baseline"


@pytest.mark.parametrize("name", AVAILABLE)
def test_an_instruction_set_can_be_forced(name):
    assert run_python(REPORT, FASTNN_ISA=name) == name


@pytest.mark.parametrize("name", sorted({"avx512", "avx2", "neon", "pentium"} - {*AVAILABLE}))
def test_an_unknown_or_missing_instruction_set_is_an_error(name):
    code = """
        try:
            import fastnn
            fastnn.ops.relu(np.ones(3))
        except ValueError as error:
            print(error)
    """
    message = run_python(code, FASTNN_ISA=name)
    assert "FASTNN_ISA" in message
    assert name in message
    assert "baseline" in message
