# Sourced by every part. Each works in build/release/<part>, with the `python` that is on the PATH.
set -euo pipefail
cd "$(dirname "${BASH_SOURCE[0]}")/../.."
root=$PWD
work=$root/build/release/$(basename "$0" .sh)
mkdir -p "$work"
export CMAKE_BUILD_PARALLEL_LEVEL=${CMAKE_BUILD_PARALLEL_LEVEL:-$(nproc)}

# build [CMAKE OPTION...]: the CPU library, with the compiler and the flags of CXX and CXXFLAGS.
build() {
  cmake -S . -B "$work/build" -G Ninja -DFASTNN_CUDA=OFF -DFASTNN_WERROR=ON "$@"
  cmake --build "$work/build"
}

# use_build [CMAKE OPTION...]: builds the package likewise, and has Python import that one.
use_build() {
  build -DFASTNN_PYTHON=ON -DPython_EXECUTABLE="$(command -v python)" \
    -Dpybind11_DIR="$(python -m pybind11 --cmakedir)" "$@"
  rm -rf "$work/site"
  mkdir "$work/site"
  tar -C python --exclude='*.so' --exclude=__pycache__ -c fastnn | tar -C "$work/site" -x
  cmake --install "$work/build" --prefix "$work/site"
  export PYTHONPATH=$work/site
}

# Every kernel family in both dtypes. Emulation is too slow for the sweeps over sizes.
emulated_tests=(
  tests/capi/test_c_kernels.py tests/kernels/test_non_finite_kernels.py
  tests/kernels/test_winograd_kernel.py tests/networks/test_single_layers.py
  tests/networks/test_whole_networks.py tests/networks/test_training_steps.py
  tests/capi/test_c_models.py::test_a_file_of_every_format_version_still_gives_its_outputs
)
