# Each target makes the environment that it needs in $(VENV).
PYTHON ?= python3
VENV ?= .venv
BIN := $(VENV)/bin
NEWEST_DASK := $(abspath $(VENV))/newest-dask
WITH_NEWEST_DASK := PYTHONPATH=$(NEWEST_DASK)$(if $(PYTHONPATH),:$(PYTHONPATH))

# The GPU extra that suits the driver, or none. Override it with `make GPU=cu12` or `make GPU=`.
CUDA_MAJOR := $(shell nvidia-smi 2>/dev/null | sed -n 's/.*CUDA[A-Z ]* Version: *\([0-9]*\).*/\1/p' | head -n 1)
GPU ?= $(if $(CUDA_MAJOR),$(if $(filter 10 11 12,$(CUDA_MAJOR)),cu12,cu13))

# The tests compile the kernels with NVRTC even where there is no GPU.
TEST_GPU := $(or $(GPU),cu13)

# A third process uses the cores while the tests of services wait.
# Reordered by their number of tests, the few long ones would come last and run alone.
PYTEST := $(BIN)/python -m pytest --numprocesses 3 --dist loadfile --no-loadscope-reorder

KERNEL_SOURCES = $(shell find src tests examples -name '*.cu' -o -name '*.cuh' -o -name '*.cpp' -o -name '*.[ch]')

.PHONY: demo test test-long test-newest-dask test-slow lint clean

# `make demo SRC=FOLDER` takes your own files.
demo: $(VENV)/has-run-$(GPU)
	$(BIN)/python examples/demo.py $(SRC)

test: $(VENV)/has-test-$(TEST_GPU)
	$(PYTEST) -m 'not long and not slow'

test-long: $(VENV)/has-test-$(TEST_GPU)
	$(PYTEST) -m 'long and not slow'

# dask-cuda pins Dask, but an install without it gets the newest. That goes into a folder of its own, anew each time.
test-newest-dask: $(VENV)/has-test-$(TEST_GPU)
	rm -rf $(NEWEST_DASK)
	$(BIN)/python -m pip install --quiet --no-deps --target $(NEWEST_DASK) distributed dask
	$(WITH_NEWEST_DASK) $(BIN)/python -c 'import distributed; print("distributed", distributed.__version__)'
	$(WITH_NEWEST_DASK) $(BIN)/python -m pytest tests/cluster/test_dask_internals.py

test-slow: $(VENV)/has-test-$(TEST_GPU)
	$(BIN)/python -m pytest -m slow --timeout 1800

lint: $(VENV)/has-test-$(TEST_GPU)
	$(BIN)/ruff check .
	$(BIN)/ruff format --check .
	$(BIN)/clang-format --dry-run --Werror $(KERNEL_SOURCES)
	$(BIN)/mypy
	$(BIN)/lint-imports

clean:
	rm -rf $(VENV) build dist

$(BIN)/python:
	$(PYTHON) -m venv $(VENV)

$(VENV)/has-run-$(GPU): pyproject.toml | $(BIN)/python
	$(BIN)/python -m pip install --quiet --editable '.$(if $(GPU),[$(GPU)])'
	touch $@

$(VENV)/has-test-$(TEST_GPU): pyproject.toml | $(BIN)/python
	$(BIN)/python -m pip install --quiet --editable '.[test,lint,$(TEST_GPU)]'
	touch $@
