"""Runs the Python blocks of the README and of every page under docs/.

The blocks of a page run in order, as one script in an empty folder. A comment on the line above a
block names what it needs beyond fastnn and the test extra: modules, and `gpu` for a CUDA device.

    <!-- needs: torch, onnx -->
    ```python

Where something is missing, that block is only compiled, and the page is reported as skipped once
its other blocks have passed. So a block must not lean on one that needs more than it does itself.
"""

import inspect
import os
import re
import subprocess
import sys
from importlib.util import find_spec
from operator import attrgetter
from pathlib import Path

import pytest

import fastnn as fnn

ROOT = Path(__file__).parents[1]
PAGES = [ROOT / "README.md", *sorted(ROOT.glob("docs/**/*.md"))]
REFERENCE = (ROOT / "docs/api.md").read_text(encoding="utf-8")
BLOCK = re.compile(r"^(?:<!-- needs: (?P<needs>.*) -->\n+)?```python\n(?P<code>(?s:.*?))^```", re.M)


def is_available(need):
    return "cuda" in fnn.config()["devices"] if need == "gpu" else find_spec(need) is not None


def script_of(text):
    """The blocks that can run here, each on its own lines of the page, and the unmet needs."""
    script, unmet = "", set()
    for block in BLOCK.finditer(text):
        code = (
            "\n" * (text.count("\n", 0, block.start("code")) - script.count("\n")) + block["code"]
        )
        compile(script + code, "the page", "exec")
        needs = re.findall(r"\w+", block["needs"] or "")
        missing = {need for need in needs if not is_available(need)}
        unmet |= missing
        script += "" if missing else code
    return script, unmet


@pytest.mark.parametrize("page", PAGES, ids=lambda page: page.name)
def test_python_blocks_run(page, tmp_path):
    script, unmet = script_of(page.read_text(encoding="utf-8"))
    (tmp_path / "page.py").write_text(script, encoding="utf-8")
    run = subprocess.run(
        [sys.executable, "page.py"],
        cwd=tmp_path,
        env={**os.environ, "MPLBACKEND": "agg"},
        capture_output=True,
        text=True,
        timeout=300,
    )
    assert run.returncode == 0, f"line numbers are those of {page.name}:\n{run.stderr}"
    if unmet:
        pytest.skip(f"some blocks need {', '.join(sorted(unmet))}")


def test_blocks_keep_their_lines_and_wait_for_their_needs():
    text = (
        "Title\n```python\na = 1\n```\n"
        "<!-- needs: numpy, no_such_module -->\n```python\nb = 2\n```\n"
        "```sh\nmake\n```\n"
        "<!-- needs: numpy -->\n```python\nc = 3\n```\n"
    )
    script, unmet = script_of(text)
    lines = {number: line for number, line in enumerate(script.splitlines(), 1) if line}
    assert lines == {3: "a = 1", 14: "c = 3"}
    assert unmet == {"no_such_module"}


def test_the_reference_has_every_public_name():
    words = set(re.findall(r"\w+", REFERENCE))
    members = [name for kind in (fnn.AutoEncoder, fnn.Ensemble) for name in dir(kind)]
    public = {name for name in [*fnn.__all__, *fnn.ops.__all__, *members] if name[0] != "_"}
    assert public - words == set()


def test_the_signatures_in_the_reference_are_the_real_ones():
    calls = re.findall(r"(?:^\| |` \| |`, )`([\w.]+)(\(.*?\))`", REFERENCE, re.M)
    assert len(calls) > 70
    for name, written in calls:
        target = attrgetter(name)(fnn)
        parameters = inspect.signature(
            target.__init__ if inspect.isclass(target) else target
        ).parameters
        real = [p.replace(annotation=p.empty) for p in parameters.values() if p.name != "self"]
        assert written == str(inspect.Signature(real)), name
