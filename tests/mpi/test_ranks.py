"""`fit(comm=)` on local ranks, started by the mpiexec of the mpi extra."""

import os
import subprocess
import sys
from importlib.util import find_spec
from pathlib import Path

import numpy as np
import pytest

import fastnn as fnn

needs_mpi = pytest.mark.skipif(not find_spec("mpi4py"), reason="needs the mpi extra")

ONE_FIT = """
import numpy as np, fastnn as fnn
from mpi4py import MPI
x = np.ones((5, 2))
x[3] = 1 if MPI.COMM_WORLD.rank == 0 else np.nan
fnn.MLP(2, 4, 2).fit(x, x, loss="mse", comm=MPI.COMM_WORLD)
"""


def mpiexec(*arguments):
    """A hang ends in a failure, with no rank left running."""
    launcher = [Path(sys.executable).with_name("mpiexec"), "-prepend-rank"]
    done = subprocess.run(
        [*launcher, *arguments],
        env=os.environ | {"MPIEXEC_TIMEOUT": "240"},
        capture_output=True,
        text=True,
    )
    return done.returncode, done.stdout + done.stderr


@needs_mpi
@pytest.mark.parametrize("ranks", [2, 3])
def test_on_every_rank(ranks):
    tests = Path(__file__).with_name("on_every_rank.py")
    # With "-m mpi4py", a rank whose test fails ends the others.
    python = [sys.executable, "-m", "mpi4py", "-m", "pytest", "-xq", "-p", "no:cacheprovider"]
    status, output = mpiexec("-n", str(ranks), *python, tests)
    assert status == 0, output
    assert output.count(" passed") == ranks


@needs_mpi
def test_an_uncaught_error_ends_every_process_with_its_message():
    status, output = mpiexec("-n", "2", sys.executable, "-c", ONE_FIT)
    assert status == 1
    assert "on rank 1: x holds NaN in row 3" in output


@needs_mpi
def test_ranks_on_different_instruction_sets_are_refused():
    best, *_, least = fnn.config()["instruction_sets"]
    first, second = (
        ["-n", "1", "-env", "FASTNN_ISA", name, sys.executable, "-c", ONE_FIT]
        for name in (best, least)
    )
    status, output = mpiexec(*first, ":", *second)
    assert status == 1
    assert f"FASTNN_ISA), but rank 0 has {best} and rank 1 has {least}" in output


def test_a_missing_extra_is_named(monkeypatch):
    monkeypatch.setitem(sys.modules, "mpi4py", None)
    monkeypatch.delitem(sys.modules, "fastnn.mpi", raising=False)
    with pytest.raises(ImportError, match=r"pip install .*\[mpi\]"):
        fnn.MLP(2, 4, 2).fit(np.ones((5, 2)), np.ones((5, 2)), loss="mse", comm=object())
