# Every target makes its own .venv and builds fastnn into it.
PYTHON ?= python3
BIN := .venv/bin
ORIGINAL_PATH := $(PATH)
export PATH := $(CURDIR)/$(BIN):$(PATH)

SOURCES := pyproject.toml CMakeLists.txt $(wildcard cmake/*) \
  $(shell find csrc python -type f -not -name '*.pyc' -not -name '*.so')
NATIVE_SOURCES = $(shell git ls-files '*.h' '*.c' '*.cpp' '*.cu' '*.cuh')

.PHONY: demo test test-embed test-examples test-cuda-host gpu-check bench lint tidy clean
.PHONY: release-check

# DATA=folder trains on the Fashion-MNIST files in that folder.
demo: .venv/with-demo
	$(BIN)/python examples/demo.py $(if $(DATA),"$(DATA)")

test: .venv/with-test
	$(BIN)/python -m pytest $(ARGS)

# Needs a C and a Fortran compiler, and pkg-config.
test-embed: .venv/with-embed
	$(BIN)/python -m pytest tests/embed $(ARGS)

# Needs Debian's dataset-fashion-mnist, and downloads the weights of ResNet-18.
test-examples: .venv/with-test .venv/with-examples
	$(BIN)/python -m pytest tests/examples $(ARGS)

# The CUDA backend on a stand-in for the GPU.
test-cuda-host: .venv/with-test
	$(BIN)/cmake -S tests/cuda_host -B build/cuda-host -G Ninja
	$(BIN)/cmake --build build/cuda-host
	$(BIN)/python -m pytest --device=cuda --stand-in=build/cuda-host -n auto $(ARGS)

# On a machine with a GPU. It uses the packages of $(PYTHON) itself, and needs no network.
gpu-check:
	PATH="$(ORIGINAL_PATH)" $(PYTHON) tests/gpu_check.py $(ARGS)

bench: .venv/with-plot
	$(BIN)/python -m benchmarks $(ARGS)

# The slow checks, each a script in tests/release. `make release-check-neon` runs one of them.
RELEASE_PARTS := address threads fuzz clang neon baseline onnx slow wheel sdist git neighbours
release-check: $(RELEASE_PARTS:%=release-check-%)

release-check-%: .venv/with-test .venv/with-release
	tests/release/$*.sh

lint: .venv/with-lint
	$(BIN)/ruff check .
	$(BIN)/ruff format --check .
	$(BIN)/mypy
	$(BIN)/clang-format --dry-run --Werror $(NATIVE_SOURCES)

# Warnings are the compiler's business (-w), and omp.h comes with the compiler, not with clang-tidy.
tidy: .venv/with-lint
	git ls-files 'csrc/*.cpp' ':!csrc/cuda' | xargs -n 1 -P "$$(getconf _NPROCESSORS_ONLN)" \
	  $(BIN)/clang-tidy --quiet -p build/cp* \
	  --extra-arg=-w --extra-arg=-idirafter"$$($(CXX) -print-file-name=include)"

clean:
	rm -rf .venv build

.venv/tools:
	$(PYTHON) -m venv .venv
	$(BIN)/pip install --quiet scikit-build-core pybind11 cmake ninja
	touch $@

.PRECIOUS: .venv/with-%

# Without isolation the build folder stays valid, so only what changed is compiled again.
.venv/with-%: .venv/tools $(SOURCES)
	$(BIN)/pip install --quiet --no-build-isolation ".[$*]"
	touch $@
