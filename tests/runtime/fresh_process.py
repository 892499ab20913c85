"""Runs a piece of Python in a process of its own."""

import os
import subprocess
import sys
import textwrap
from pathlib import Path

import pytest

linux_only = pytest.mark.skipif(sys.platform != "linux", reason="needs /proc or CPU affinity")

TESTS = Path(__file__).parents[1]
PRELUDE = "import os, sys\nimport numpy as np\n"


def run_python(*pieces, **variables):
    """What the `pieces` of code print. A hang fails the test; a variable of None is unset."""
    code = PRELUDE + "\n".join(map(textwrap.dedent, pieces))
    environment = {k: v for k, v in {**os.environ, **variables}.items() if v is not None}
    result = subprocess.run(
        [sys.executable, "-c", code], env=environment, capture_output=True, text=True, timeout=120
    )
    assert result.returncode == 0, result.stdout + result.stderr
    return result.stdout.strip()
