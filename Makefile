PYTHON ?= python3
TORCH ?= torch==2.13.0
VENV ?= .venv
BUILD ?= build

BIN := $(abspath $(VENV))/bin
export PATH := $(BIN):$(PATH)
CMAKE = cmake -GNinja -S . -DCMAKE_BUILD_TYPE=Release -DPython_EXECUTABLE=$(BIN)/python \
	-Dpybind11_DIR="$$($(BIN)/python -m pybind11 --cmakedir)"
NATIVE_SOURCES = $(shell find csrc tests -name '*.h' -o -name '*.cpp' -o -name '*.cu' -o -name '*.cuh')

.PHONY: demo test test-python test-sanitized lint format native

demo: $(VENV)/installed
	$(BIN)/bpnp demo

test: test-python test-sanitized

test-python: native
	$(BIN)/pytest

# The kernels' tests again, on a build with AddressSanitizer and UndefinedBehaviorSanitizer.
test-sanitized: $(VENV)/installed
	$(CMAKE) -B $(BUILD)/sanitized -DBPNP_SANITIZE=ON -DCMAKE_LIBRARY_OUTPUT_DIRECTORY=$(abspath $(BUILD))/sanitized/modules
	cmake --build $(BUILD)/sanitized
	LD_PRELOAD="$$($(CXX) -print-file-name=libasan.so) $$($(CXX) -print-file-name=libstdc++.so)" \
		ASAN_OPTIONS=detect_leaks=0 BPNP_TEST_MODULES=$(abspath $(BUILD))/sanitized/modules \
		$(BIN)/pytest --capture=sys -m kernel tests/ops

lint: $(VENV)/installed
	$(BIN)/ruff check .
	$(BIN)/ruff format --check .
	$(BIN)/mypy
	$(BIN)/lint-imports --no-cache
	$(BIN)/clang-format --dry-run --Werror $(NATIVE_SOURCES)

format: $(VENV)/installed
	$(BIN)/ruff format .
	$(BIN)/ruff check --fix .
	$(BIN)/clang-format -i $(NATIVE_SOURCES)

# Rebuilds in place whatever changed under csrc/.
native: $(VENV)/installed
	$(CMAKE) -B $(BUILD)/native -DCMAKE_LIBRARY_OUTPUT_DIRECTORY=$(CURDIR)/bpnp_cuda
	cmake --build $(BUILD)/native

$(VENV)/installed: pyproject.toml
	$(PYTHON) -m venv $(VENV)
	$(BIN)/pip install '$(TORCH)'
	$(BIN)/pip install --editable '.[dev]'
	touch $@

include $(wildcard make/*.mk)
