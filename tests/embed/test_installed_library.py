"""The examples, built outside the source tree against an installed libfastnn: `make test-embed`."""

import re
import runpy
import shutil
import sys
from pathlib import Path

import numpy as np
import pytest
from installed import EXAMPLES, ROOT, build, compile_c, install, needed, run

import fastnn as fnn
from reference import cases
from reference import layers as nn
from reference.checks import assert_exact
from reference.network import Network
from reference.twins import twin_model

KERNELS_SAY = "rising edges: 0 4 0\nweight: 2.000000 -3.000000, bias: 0.500000\n"
BEFORE_MAIN = f"""
#define main example
#include "{EXAMPLES}/kernels.c"
#undef main
__attribute__((constructor)) static void early(void) {{ example(); }}
int main(void) {{ return 0; }}
"""
C_PROJECT = f"""
cmake_minimum_required(VERSION 3.20)
project(user C)
find_package(fastnn {fnn.__version__} EXACT REQUIRED)
add_executable(kernels kernels.c)
target_link_libraries(kernels PRIVATE ${{LIBRARY}})
"""


@pytest.fixture(scope="module")
def prefix(tmp_path_factory):
    return install(tmp_path_factory.mktemp("installed"), openmp="ON")


@pytest.fixture(scope="module")
def programs(prefix, tmp_path_factory):
    source = shutil.copytree(EXAMPLES, tmp_path_factory.mktemp("user") / "embed")
    # Simulations often run with these traps, which the library must not set off.
    traps = "-ffpe-trap=invalid,zero,overflow -std=f2018"
    return build(source, source / "build", CMAKE_PREFIX_PATH=prefix, CMAKE_Fortran_FLAGS=traps)


@pytest.fixture(scope="module")
def pendulum(tmp_path_factory):
    """The model, its file, and its state after 20 steps."""
    example = runpy.run_path(EXAMPLES / "train_pendulum.py")
    model, path = example["train"](), tmp_path_factory.mktemp("model") / "pendulum.fnn"
    model.export(path)
    state = truth = np.array([[1.0, 0.0]])
    for _ in range(20):
        state, truth = model.predict(state), example["simulate"](truth)
    assert np.abs(state - truth).max() < 0.1
    return model, path, state


def numbers(text):
    return np.loadtxt(text.splitlines(), np.float32, ndmin=2)


def test_c_example(programs):
    assert run(programs / "kernels") == KERNELS_SAY


def test_cpp_example(programs, pendulum, rng):
    model, path, _ = pendulum
    x = rng.uniform(-2, 2, (20_000, 2)).astype(np.float32)
    answers = run(programs / "serve", path, stdin=" ".join(map(str, x.flat)))
    assert_exact(numbers(answers), model.predict(x))


def test_fortran_example(programs, pendulum):
    model, path, state = pendulum
    expected = np.vstack([state, model.jacobian(state)[0]])
    assert_exact(numbers(run(programs / "swing", path)), expected)


def test_numba_example(prefix, pendulum):
    _, path, state = pendulum
    printed = run(sys.executable, EXAMPLES / "swing_numba.py", prefix / "lib/libfastnn.so", path)
    assert_exact(numbers(printed), state)


@pytest.mark.parametrize("program", ["serve", "swing"])
def test_examples_pass_on_the_message(programs, program, tmp_path):
    with pytest.raises(AssertionError, match=r"cannot read .*absent\.fnn: No such file"):
        run(programs / program, tmp_path / "absent.fnn")


@pytest.mark.parametrize("static", [False, True])
def test_pkg_config_and_strict_c99(prefix, tmp_path, static):
    source, flags = EXAMPLES / "kernels.c", ["-std=c99", "-pedantic"]
    program = compile_c(prefix, source, tmp_path / "kernels", *flags, static=static)
    assert run(program) == KERNELS_SAY
    assert ("libfastnn" in needed(program)) != static


def test_the_static_library_works_before_main(prefix, tmp_path):
    (tmp_path / "early.c").write_text(BEFORE_MAIN)
    program = compile_c(prefix, tmp_path / "early.c", tmp_path / "early", static=True)
    assert run(program) == KERNELS_SAY


def build_c_project(folder, **options):
    shutil.copy(EXAMPLES / "kernels.c", folder)
    (folder / "CMakeLists.txt").write_text(C_PROJECT)
    return build(folder, folder / "build", **options) / "kernels"


def test_static_library_in_a_project_without_cpp(prefix, tmp_path):
    program = build_c_project(tmp_path, CMAKE_PREFIX_PATH=prefix, LIBRARY="fastnn::static")
    assert run(program) == KERNELS_SAY
    assert "libfastnn" not in needed(program)


def test_the_python_package_serves_as_the_library(tmp_path):
    program = build_c_project(tmp_path, fastnn_DIR=fnn.get_cmake_dir(), LIBRARY="fastnn::fastnn")
    assert run(program) == KERNELS_SAY
    assert Path(fnn.get_include(), "fastnn.h").is_file()
    # It holds the kernels once.
    assert "libfastnn" in needed(fnn._native.__file__)
    assert len(list(Path(fnn.get_include()).parent.rglob("libfastnn.*"))) == 1


def test_it_exports_the_header_and_nothing_else(prefix):
    header = (prefix / "include/fastnn.h").read_text()
    declared = re.findall(r"^\w[\w *]* (fastnn_\w+)\(", header, re.M)
    symbols = run("nm", "-D", "--defined-only", prefix / "lib/libfastnn.so")
    assert sorted(re.findall(r" [^A] (\w+)", symbols)) == sorted(declared)


def test_it_is_small_and_needs_no_python(prefix, tmp_path):
    run("strip", prefix / "lib/libfastnn.so", "-o", tmp_path / "stripped")
    assert (tmp_path / "stripped").stat().st_size < 5e6
    assert "python" not in needed(prefix / "lib/libfastnn.so")


@pytest.fixture(scope="module")
def count_calls(prefix, tmp_path_factory):
    program = tmp_path_factory.mktemp("counter") / "count_calls"
    compile_c(prefix, ROOT / "tests/embed/count_calls.c", program, "-pthread", "-rdynamic")

    def count(model, **variables):
        """Allocations, locks and new threads, by phase."""
        lines = map(str.split, run(program, model, OMP_NUM_THREADS=2, **variables).splitlines())
        return {phase: tuple(map(int, counts)) for phase, *counts in lines}

    return count


NETWORKS = {name: case[:2] for name, case in cases.NETWORKS.items()} | {
    "winograd": ((16, 16, 32), [*cases.conv_block(64), nn.GlobalAvgPool(), nn.Dense(2)]),
    "long-sum": ((40_000,), [nn.Dense(3)]),
}


@pytest.mark.parametrize("name", NETWORKS)
def test_after_set_up_nothing_is_allocated_locked_or_started(count_calls, tmp_path, name):
    shape, layers = NETWORKS[name]
    twin_model(Network(layers, shape), "float32").export(tmp_path / "model.fnn")
    counts = count_calls(tmp_path / "model.fnn")
    assert counts["running"] == (0, 0, 0)
    assert counts["set-up"][2] == 0
    assert min(counts["asked"]) > 0


def test_without_openmp(count_calls, pendulum, tmp_path):
    serial = install(tmp_path, openmp="OFF")
    assert "omp" not in needed(serial / "lib/libfastnn.so")
    program = compile_c(serial, EXAMPLES / "kernels.c", tmp_path / "kernels", static=True)
    assert run(program) == KERNELS_SAY
    assert count_calls(pendulum[1], LD_LIBRARY_PATH=serial / "lib")["asked"][2] == 0
