"""The benchmark suite's command, on a tiny product that needs no peer but NumPy."""

import importlib
import json
import subprocess
import sys
from pathlib import Path

import numpy as np
import pytest

ROOT = Path(__file__).parents[2]
WORKLOAD = "matmul-small/37x53x29"

pytestmark = pytest.mark.skipif(sys.platform != "linux", reason="the suite runs on Linux")


def bench(output, *arguments):
    command = [sys.executable, "-m", "benchmarks", "--quick", "--output", output, *arguments]
    return subprocess.run(command, cwd=ROOT, capture_output=True, text=True, timeout=120)


def only_row(folder):
    (row,) = json.loads((folder / "results.json").read_text())["rows"]
    return row


@pytest.fixture
def results(monkeypatch):
    monkeypatch.syspath_prepend(ROOT)
    return importlib.import_module("benchmarks.results")


@pytest.fixture(scope="module")
def finished(tmp_path_factory):
    folder = tmp_path_factory.mktemp("results")
    done = bench(folder, WORKLOAD, "--libraries", "fastnn,numpy")
    assert done.returncode == 0, done.stdout + done.stderr
    return folder


def test_a_run_gives_a_table_json_and_a_chart(finished):
    row = only_row(finished)
    ours, theirs = (min(row["entries"][name]["forms"].values()) for name in ("fastnn", "numpy"))
    assert row["ratio"] == pytest.approx(theirs / ours)
    assert row["flops"] == 2 * 37 * 53 * 29
    assert f"{row['ratio']:.2f}" in (finished / "results.md").read_text(encoding="utf-8")
    assert (finished / "results.png").read_bytes().startswith(b"\x89PNG")


def test_earlier_times_are_used_and_marked(finished, tmp_path):
    done = bench(tmp_path, WORKLOAD, "--no-chart", "--peers-from", finished / "results.json")
    assert done.returncode == 0, done.stdout + done.stderr
    assert "s* |" in done.stdout
    recorded = only_row(finished)["entries"]["numpy"]
    assert only_row(tmp_path)["entries"]["numpy"] == recorded | {"earlier": True}


def test_a_result_that_differs_fails_the_run_and_gets_no_ratio(finished, results, tmp_path):
    earlier = results.Run.load(finished / "results.json")
    earlier.rows[0].entries["numpy"].sketch[0]["sums"][0] += 1  # as if one element were off by one
    earlier.save(tmp_path / "wrong.json")
    done = bench(tmp_path, WORKLOAD, "--peers-from", tmp_path / "wrong.json")
    assert done.returncode == 1
    assert "fastnn (ops.matmul) differs from numpy" in done.stdout
    assert only_row(tmp_path)["ratio"] is None


@pytest.mark.parametrize(
    ("spoil", "faults"),
    [
        pytest.param(lambda x: x.astype(np.float32), 0, id="float32"),
        pytest.param(np.asfortranarray, 0, id="other-strides"),
        pytest.param(lambda x: x.astype(np.float16), 1, id="float16"),
        pytest.param(np.transpose, 1, id="transposed"),
        pytest.param(np.ravel, 1, id="flattened"),
        pytest.param(lambda x: np.where(x == x[-1, -1], 0, x), 1, id="last-element-missing"),
        pytest.param(lambda x: np.where(x == x[3, 5], np.nan, x), 1, id="nan"),
    ],
)
def test_the_check_tells_rounding_from_error(results, rng, spoil, faults):
    right = rng.uniform(1, 2, (37, 37)) * rng.choice([-1, 1], (37, 37))
    reference = results.Entry({"form": 1.0}, results.sketch([right]))
    row = results.Row("group", "name", "s", entries={"peer": reference})
    row.check("other", results.sketch([spoil(right)]), "peer", tolerance=1e-4)
    assert len(row.faults) == faults


@pytest.mark.parametrize(
    ("arguments", "message"),
    [
        (["trian"], "no group or workload matches 'trian'"),
        (["--libraries", "keras"], "'keras' is not one of"),
        (["--threads", "0"], "--threads must be from 1"),
        (["--peers-from", "pyproject.toml"], "is not the JSON file of a run"),
    ],
)
def test_bad_options_are_named(tmp_path, arguments, message):
    done = bench(tmp_path, *arguments)
    assert done.returncode == 2
    assert message in done.stderr


def test_the_file_of_earlier_times_is_not_overwritten(finished):
    before = (finished / "results.json").read_bytes()
    done = bench(finished, WORKLOAD, "--peers-from", finished / "results.json")
    assert "would overwrite" in done.stderr
    assert (finished / "results.json").read_bytes() == before
