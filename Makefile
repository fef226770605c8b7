# Each target sets up what it needs in a local virtual environment.
PYTHON ?= python3
BIN := .venv/bin
# Without bytecode, since the tests import a small part of what they install.
INSTALL := $(BIN)/pip install --quiet --no-compile
# Many images set it, and each test's subprocess would then compile all that it imports.
unexport PYTHONDONTWRITEBYTECODE

.PHONY: demo test test-system-opencl setup-newest-python test-newest-python
.PHONY: setup-arm test-arm test-old-arm test-new-arm test-wine lint
.DELETE_ON_ERROR:  # where venv lacks pip, it fails after making bin/python

demo: .venv/has-models
	$(BIN)/python examples/demo.py

# Where pip can install an OpenCL driver, the tests use that one. It is Intel's, which runs on AMD's CPUs too.
ifeq ($(shell uname -sm),Linux x86_64)
test: .venv/intel/lib/libintelocl.so
test: export OCL_ICD_VENDORS := $(CURDIR)/.venv/intel/lib/libintelocl.so
endif

test: .venv/has-everything
	$(BIN)/python -m pytest -n auto --maxprocesses 4 --dist worksteal $(TESTS)

OPENCL_TESTS ?= tests/opencl

test-system-opencl: .venv/has-test .venv/has-opencl
	$(BIN)/python -m pytest -q $(OPENCL_TESTS)

# The newest that conda-forge and llvmlite both offer. PyTorch is not installed there, so a few tests may skip.
# Nor is transformers, which holds `tokenizers` at 0.x, so 1.x is tested there.
NEWEST_PYTHON ?= 3.15
NEWEST := .python/$(NEWEST_PYTHON)
NEWEST_TESTS ?= tests/runtime tests/ir/test_traps.py tests/ops/test_products.py tests/ops/test_prepared_calls.py \
	tests/ops/test_repeated_calls.py tests/models/test_tokenizer.py tests/models/decoders/test_gguf_vocabulary.py

setup-newest-python: $(NEWEST)/has-test

test-newest-python: setup-newest-python
	CI= $(NEWEST)/bin/python -m pytest -q -p no:cacheprovider $(NEWEST_TESTS)

# The new CPU adds only dot instructions, so it runs only the products that use them.
ARM_PYTEST := .arm/python -m pytest -q -p no:cacheprovider -p native_compiler --host-python=$(CURDIR)/$(BIN)/python
ARM_TESTS := tests/isa/test_host.py $(wildcard tests/isa/test_digests*.py) tests/kernels/test_registry.py

setup-arm: .venv/has-test
	tools/setup-arm.sh $(BIN)/python

test-arm: test-old-arm test-new-arm

test-old-arm: setup-arm
	QEMU_CPU=cortex-a53 $(ARM_PYTEST) $(ARM_TESTS) -k "neon or the_reference and portable or run_here"

test-new-arm: setup-arm
	QEMU_CPU=max,pauth-impdef=on $(ARM_PYTEST) $(ARM_TESTS) tests/runtime/test_pool.py \
		-k "(i8mm or dotprod) and (digests or gemm and int8) or run_here or each_task or each_step or many_callers"

WINE_TESTS ?= tests/runtime tests/isa/test_host.py tests/isa/test_digests_encoders.py tests/test_atomic.py

test-wine: .venv/has-test
	tools/setup-wine.sh $(BIN)/python
	.wine/python -m pytest -q -p no:cacheprovider $(WINE_TESTS)

# mypy reads the optional packages' types.
lint: .venv/has-everything .venv/has-lint
	$(BIN)/ruff check .
	$(BIN)/ruff format --check .
	$(BIN)/mypy
	$(BIN)/lint-imports

$(BIN)/python:
	@$(PYTHON) -c 'import sys; sys.exit("Python 3.11 or later is needed: try make PYTHON=python3.12" if sys.version_info < (3, 11) else 0)'
	$(PYTHON) -m venv .venv

.venv/has-%: pyproject.toml | $(BIN)/python
	$(INSTALL) --editable ".[$*]"
	touch $@

# PyPI's PyTorch for Linux brings gigabytes of CUDA. Unless pip is set up to find a CPU build, PyTorch's index gives it.
TORCH := torch==2.13.0
TORCH_INDEX ?= https://download.pytorch.org/whl/cpu

.venv/has-cpu-torch: | $(BIN)/python
	$(INSTALL) --dry-run --no-deps $(TORCH)+cpu 2>/dev/null || index=$(TORCH_INDEX); \
		$(INSTALL) $${index:+--index-url $$index} $(TORCH)
	touch $@

# Naming PyTorch again keeps pip from replacing it. A peer may have no build for this Python, and its tests then skip.
.venv/has-everything: pyproject.toml .venv/has-cpu-torch
	$(INSTALL) --editable ".[examples,models,opencl,serve,test,test-models]" $(TORCH)
	-$(INSTALL) --only-binary :all: --editable ".[bench]" $(TORCH)
	touch $@ .venv/has-examples .venv/has-models .venv/has-opencl .venv/has-test

.venv/intel/lib/libintelocl.so: | $(BIN)/python
	$(INSTALL) --no-warn-script-location --prefix .venv/intel intel-opencl-rt intel-cmplr-lib-rt

$(NEWEST)/has-test: pyproject.toml
	micromamba create --quiet --yes --prefix $(CURDIR)/$(NEWEST) --channel conda-forge python=$(NEWEST_PYTHON) pip
	$(NEWEST)/bin/python -m pip install --quiet --no-compile --editable ".[test]" gguf jinja2 "tokenizers>=1"
	touch $@
