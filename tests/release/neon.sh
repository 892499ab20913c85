#!/usr/bin/env bash
# NEON, cross-compiled, and the usual numerical tests on it in Debian's Arm Python under qemu.
source "$(dirname "$0")/common.sh"

arm=$work/arm
if [ ! -d "$arm" ]; then
  # With a state of its own, so that nothing changes in this system's packages.
  mkdir -p "$work"/apt/{lists,archives}/partial
  apt=(apt-get -qq -o APT::Architecture=arm64 -o APT::Architectures=arm64
    -o Dir::State="$work/apt" -o Dir::State::status=/dev/null -o Dir::Cache="$work/apt")
  "${apt[@]}" update
  "${apt[@]}" install --download-only --no-install-recommends \
    python3.11 libpython3.11-dev libgomp1 libstdc++6
  for package in "$work"/apt/archives/*.deb; do dpkg -x "$package" "$arm.partial"; done
  python -m pip install --quiet --target "$arm.partial/site" --python-version 3.11 \
    --platform manylinux_2_28_aarch64 --platform manylinux2014_aarch64 --only-binary=:all: \
    numpy pytest hypothesis cffi
  mv "$arm.partial" "$arm"
fi

CXX=aarch64-linux-gnu-g++ CXXFLAGS="-idirafter $arm/usr/include" use_build \
  -DCMAKE_SYSTEM_NAME=Linux -DCMAKE_SYSTEM_PROCESSOR=aarch64 \
  -DPython_INCLUDE_DIR="$arm/usr/include/python3.11" \
  -DPYBIND11_PYTHON_EXECUTABLE_LAST="$(command -v python)" -DPYTHON_MODULE_EXTENSION=.so

arm_python() { PYTHONPATH=$work/site:$arm/site qemu-aarch64 -L "$arm" "$arm/usr/bin/python3.11" "$@"; }
arm_python -c 'import fastnn; assert fastnn.config()["instruction_set"] == "neon"'
arm_python -m pytest -q "${emulated_tests[@]}"
