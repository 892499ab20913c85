#!/usr/bin/env bash
# The tests that CI leaves out: arrays past 2^31 elements, and 10,000 random networks.
source "$(dirname "$0")/common.sh"

python -m pytest -q -m slow
