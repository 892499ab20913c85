#!/usr/bin/env bash
# pip installs what is committed, straight from the repository.
source "$(dirname "$0")/installing.sh"

for python in "${pythons[@]}"; do
  new_venv "$python"
  venv/bin/pip install --quiet "git+file://$root"
  train
done
