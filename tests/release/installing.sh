# Sourced by the parts that install fastnn as a user would: outside the checkout, and without nvcc.
source "$(dirname "${BASH_SOURCE[0]}")/common.sh"

# The oldest and the newest supported. With pyenv: PYENV_VERSION=3.10:3.13
read -ra pythons <<<"${PYTHONS:-python3.10 python3.13}"
tools=$(python -c 'import sys; print(sys.prefix)')/bin
outside=$(mktemp -d)
trap 'rm -rf "$outside"' EXIT
cd "$outside"

# CMake is told to overlook every folder that holds nvcc.
unset CUDACXX
export CMAKE_ARGS="-DCMAKE_IGNORE_PATH=$(type -ap nvcc | sed 's|/nvcc$||' | paste -sd';')"

make_sdist() { "$tools/python" -m build --quiet --sdist --outdir sdist "$root"; }

# make_wheel PYTHON: builds the sdist into the folder `wheel`, repaired with auditwheel.
make_wheel() {
  rm -rf raw wheel
  "$1" -m pip wheel --quiet --no-deps --no-cache-dir --wheel-dir raw sdist/*.tar.gz
  "$tools/auditwheel" repair --wheel-dir wheel raw/*.whl
}

new_venv() { "$1" -m venv --clear venv; }

train() { venv/bin/python "$root/tests/release/train.py"; }
