#!/usr/bin/env bash
# The thread layer under ThreadSanitizer, with LLVM's OpenMP, whose tool Archer tells it of forks
# and joins.
source "$(dirname "$0")/common.sh"

# The sanitizer does not see vectors wider than the baseline's.
CXX=clang++ CXXFLAGS="-fsanitize=thread -O1 -g1" \
  use_build -DCMAKE_BUILD_TYPE=Sanitized -DFASTNN_AVX=OFF

export OMP_NUM_THREADS=3 OPENBLAS_NUM_THREADS=1
export TSAN_OPTIONS="halt_on_error=1 ignore_noninstrumented_modules=1"
OMP_TOOL_LIBRARIES=$(clang++ -print-resource-dir)/../../libarcher.so
export OMP_TOOL_LIBRARIES

# GCC's copy of the runtime, since Clang 14's crashes when it is preloaded.
LD_PRELOAD=$(g++ -print-file-name=libtsan.so) python -m pytest -q --capture=sys \
  tests/networks/test_same_bits.py tests/kernels/test_dense_kernel.py \
  tests/networks/test_skipped_zeros.py::test_threads_that_share_weights_lose_no_update \
  tests/capi/test_c_models.py::test_threads_share_a_model tests/capi/test_c_kernels.py::test_conv \
  tests/api/test_threads_and_signals.py -k "not ctrl_c"
