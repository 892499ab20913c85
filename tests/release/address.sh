#!/usr/bin/env bash
# The native code under AddressSanitizer and UndefinedBehaviorSanitizer.
source "$(dirname "$0")/common.sh"

CXX=g++ CXXFLAGS="-fsanitize=address,undefined -fno-sanitize-recover=all -O1 -g1" \
  use_build -DCMAKE_BUILD_TYPE=Sanitized -DFASTNN_WERROR=OFF

# Python itself is not instrumented: the runtimes have to come first, and its leaks are not ours.
LD_PRELOAD="$(g++ -print-file-name=libasan.so) $(g++ -print-file-name=libstdc++.so)"
export LD_PRELOAD ASAN_OPTIONS=detect_leaks=0 UBSAN_OPTIONS=print_stacktrace=1

# The sanitizer does not see masked loads and stores, and the baseline has none.
FASTNN_ISA=baseline python -m pytest -q --capture=sys tests/kernels tests/capi
python -m pytest -q --capture=sys tests/kernels tests/networks
