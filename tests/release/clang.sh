#!/usr/bin/env bash
# Clang's build, with warnings as errors, through the numerical tests.
source "$(dirname "$0")/common.sh"

CXX=clang++ use_build
python -c 'import fastnn; assert fastnn.config()["compiler"].startswith("Clang")'
python -m pytest -q tests/kernels tests/networks tests/capi tests/runtime
