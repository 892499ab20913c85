#!/usr/bin/env bash
# The repaired wheel, PyTorch and scikit-learn each bring an OpenMP. They train in either order.
source "$(dirname "$0")/installing.sh"

python -m pip install --quiet torch==2.13.0 scikit-learn
make_sdist
make_wheel "$tools/python"
python -m pip install --quiet --no-deps --target site wheel/*.whl
for order in "fastnn torch sklearn.ensemble" "sklearn.ensemble torch fastnn"; do
  PYTHONPATH=site timeout 600 python "$root/tests/release/train.py" $order
done
