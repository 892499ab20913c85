#!/usr/bin/env bash
# libFuzzer on the .fnn reader for FUZZ_SECONDS, under both sanitizers. The corpus is kept.
source "$(dirname "$0")/common.sh"

flags="-fsanitize=address,undefined -fno-sanitize-recover=all -O1 -g1"
CXX=clang++ CXXFLAGS="$flags -fsanitize=fuzzer-no-link" \
  build -DCMAKE_BUILD_TYPE=Sanitized -DFASTNN_OPENMP=OFF -DFASTNN_AVX=OFF
clang++ -std=c++20 $flags -fsanitize=fuzzer -Icsrc -Icsrc/include tests/release/fuzz_reader.cpp \
  "$work/build/libfastnn.a" -lz -o "$work/fuzz_reader"

python tests/release/fuzz_seeds.py "$work/corpus"
cp tests/capi/saved/*.fnn "$work/corpus"
"$work/fuzz_reader" "$work/corpus" -max_total_time="${FUZZ_SECONDS:-300}" \
  -timeout=30 -malloc_limit_mb=256 -artifact_prefix="$work/" -print_final_stats=1
