#!/usr/bin/env bash
# pip builds and installs the sdist. Without nvcc that gives the CPU library, and the build says so.
source "$(dirname "$0")/installing.sh"

make_sdist
for python in "${pythons[@]}"; do
  new_venv "$python"
  venv/bin/pip install --verbose --no-cache-dir sdist/*.tar.gz >"$work/log" 2>&1
  grep -i 'nvcc.*CPU' "$work/log"
  venv/bin/python -c 'import fastnn; assert fastnn.config()["devices"] == ["cpu"]'
  train
done
