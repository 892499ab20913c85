"""Builds and installs libfastnn as its users do, and builds programs against it."""

import os
import subprocess
from pathlib import Path

ROOT = Path(__file__).parents[2]
EXAMPLES = ROOT / "examples/embed"
JOBS = len(os.sched_getaffinity(0))


def run(*command, stdin="", **variables):
    """What the command prints. It must succeed."""
    result = subprocess.run(
        list(map(str, command)),
        input=stdin,
        env=os.environ | {name: str(value) for name, value in variables.items()},
        capture_output=True,
        text=True,
    )
    assert result.returncode == 0, result.stdout + result.stderr
    return result.stdout


def build(source, folder, **options):
    run("cmake", "-S", source, "-B", folder, *(f"-D{k}={v}" for k, v in options.items()))
    run("cmake", "--build", folder, "--parallel", JOBS)
    return folder


def install(folder, openmp):
    """Returns the prefix, which has moved since the installation."""
    built = build(
        ROOT,
        ROOT / "build/embed",  # kept, so that only what changed is compiled again
        CMAKE_DISABLE_FIND_PACKAGE_Python="ON",
        CMAKE_INSTALL_LIBDIR="lib",
        FASTNN_CUDA="OFF",
        FASTNN_OPENMP=openmp,
        FASTNN_WERROR="ON",
    )
    run("cmake", "--install", built, "--prefix", folder / "first")
    return (folder / "first").rename(folder / "moved")


def compile_c(prefix, source, program, *flags, static=False):
    """With the flags that pkg-config gives."""
    query = "pkg-config", "--cflags", "--libs", *["--static"] * static, "fastnn"
    found = run(*query, PKG_CONFIG_PATH=prefix / "lib/pkgconfig").split()
    if static:
        found[found.index("-lfastnn")] = "-l:libfastnn.a"
    strict = "-Wall", "-Wextra", "-Werror"
    run("cc", *strict, *flags, source, "-o", program, *found, f"-Wl,-rpath,{prefix}/lib")
    return program


def needed(binary):
    """The shared libraries that it names, as text."""
    return " ".join(line for line in run("readelf", "-d", binary).splitlines() if "NEEDED" in line)
