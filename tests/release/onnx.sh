#!/usr/bin/env bash
# The ONNX tests on the newest onnx, beside the version that the test extra holds to.
source "$(dirname "$0")/common.sh"

rm -rf "$work/site"
python -m pip install --quiet --target "$work/site" onnx
export PYTHONPATH=$work/site${PYTHONPATH:+:$PYTHONPATH}
python -c 'import onnx; print("onnx", onnx.__version__)'
python -m pytest -q tests/onnx_files
