# Each target sets up what it needs in a local virtual environment.
PYTHON ?= python3
BIN := .venv/bin

.PHONY: demo test setup-arm test-arm test-old-arm test-new-arm test-intel-opencl test-wine lint
.DELETE_ON_ERROR:  # where venv lacks pip, it fails after making bin/python

demo: .venv/has-models
	$(BIN)/python examples/demo.py

test: .venv/has-test
	$(BIN)/python -m pytest -n auto --maxprocesses 4 --dist worksteal

# The new CPU adds only dot instructions, so it runs only the products that use them.
ARM_PYTEST := .arm/python -m pytest -q -p no:cacheprovider -p native_compiler --host-python=$(CURDIR)/$(BIN)/python
ARM_TESTS := tests/isa/test_host.py $(wildcard tests/isa/test_digests*.py) tests/kernels/test_registry.py

setup-arm: .venv/has-test
	tools/setup-arm.sh $(BIN)/python

test-arm: setup-arm
	$(MAKE) --jobs 2 --output-sync test-old-arm test-new-arm

test-old-arm:
	QEMU_CPU=cortex-a53 $(ARM_PYTEST) $(ARM_TESTS) -k "neon or run_here"

test-new-arm:
	QEMU_CPU=max,pauth-impdef=on $(ARM_PYTEST) $(ARM_TESTS) tests/runtime/test_pool.py \
		-k "(i8mm or dotprod) and (digests or gemm and int8) or run_here or each_task or each_step or many_callers"

# `make test` runs these on the system's driver. Intel's is stricter than PoCL about what must be kept alive.
OPENCL_TESTS ?= tests/opencl

test-intel-opencl: .venv/has-test .venv/has-opencl .venv/intel/lib/libintelocl.so
	OCL_ICD_VENDORS=$(CURDIR)/.venv/intel/lib/libintelocl.so $(BIN)/python -m pytest -q $(OPENCL_TESTS)

.venv/intel/lib/libintelocl.so: | $(BIN)/python
	$(BIN)/pip install --quiet --no-warn-script-location --prefix .venv/intel intel-opencl-rt intel-cmplr-lib-rt

WINE_TESTS ?= tests/runtime tests/isa/test_host.py tests/isa/test_digests_encoders.py tests/test_atomic.py

test-wine: .venv/has-test
	tools/setup-wine.sh $(BIN)/python
	.wine/python -m pytest -q -p no:cacheprovider $(WINE_TESTS)

lint: .venv/has-lint
	$(BIN)/ruff check .
	$(BIN)/ruff format --check .
	$(BIN)/mypy
	$(BIN)/lint-imports

$(BIN)/python:
	@$(PYTHON) -c 'import sys; sys.exit("Python 3.11 or later is needed: try make PYTHON=python3.12" if sys.version_info < (3, 11) else 0)'
	$(PYTHON) -m venv .venv

.venv/has-%: pyproject.toml | $(BIN)/python
	$(BIN)/pip install --quiet --editable ".[$*]"
	touch $@
