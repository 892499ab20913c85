#!/usr/bin/env bash
# A wheel that is built from the sdist and repaired is small, trains, and serves a C program.
source "$(dirname "$0")/installing.sh"

make_sdist
for python in "${pythons[@]}"; do
  new_venv "$python"
  make_wheel venv/bin/python
  stat -c '%n: %s bytes' wheel/*.whl
  (($(stat -c %s wheel/*.whl) < 10 * 1000 * 1000))
  venv/bin/pip install --quiet wheel/*.whl
  train

  include=$(venv/bin/python -c 'import fastnn; print(fastnn.get_include())')
  cc "$root/examples/embed/kernels.c" -I"$include" -L"$include/.." -lfastnn -Wl,-rpath,"$include/.."
  ./a.out
done
