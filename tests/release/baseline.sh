#!/usr/bin/env bash
# The ordinary build under qemu on a CPU without AVX, where one stray instruction ends the run.
source "$(dirname "$0")/common.sh"

old_python() { qemu-x86_64 -cpu Nehalem "$(command -v python)" "$@"; }
old_python -c 'import fastnn; assert fastnn.config()["instruction_sets"] == ["baseline"]'
old_python -m pytest -q "${emulated_tests[@]}"
