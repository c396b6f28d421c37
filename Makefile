# `make demo` and `make test` need only Python 3.11 or later and a C compiler: each sets up what it uses in .venv.

PYTHON ?= python3
BIN := .venv/bin
INSTALL := -m pip install -qq --disable-pip-version-check --no-compile
PACKAGE := pyproject.toml $(wildcard setup.py) $(shell find runtime support -name '*.[ch]')

# Without cached bytecode, each command that a test starts would spend seconds compiling its imports.
unexport PYTHONDONTWRITEBYTECODE
export PATH := $(CURDIR)/$(BIN):$(PATH):$(CURDIR)/.venv-tosa/bin

.PHONY: demo test quick lint format clean

demo: .venv/demo.done
	$(BIN)/python examples/digits/train.py build/digits
	$(BIN)/python examples/digits/demo.py build/digits

test: .venv/dev.done .venv-tosa/done .venv-triton/done
	$(BIN)/pytest -n auto --dist worksteal -rs $(PYTEST_ARGS)

# The tests that need no emulator, device or server. They take about a minute.
QUICK := test/lit test/project/test_imports.py test/dialects test/passes test/pipeline test/compatibility \
    test/codegen/test_portable.py test/cpu/test_numerics.py test/runtime/test_run.py test/tools/test_compile.py

quick: .venv/dev.done
	$(BIN)/pytest -n auto --dist worksteal -rs $(QUICK) $(PYTEST_ARGS)

lint: .venv/dev.done
	$(BIN)/ruff check
	$(BIN)/ruff format --check
	$(BIN)/mypy

format: .venv/dev.done
	$(BIN)/ruff check --fix-only
	$(BIN)/ruff format

clean:
	rm -rf .venv .venv-tosa .venv-triton build dist

$(BIN)/python:
	$(PYTHON) -m venv .venv

# Installs the checkout with one extra, and builds the runtime again whenever its C changes.
.venv/%.done: $(PACKAGE) | $(BIN)/python
	$(BIN)/python $(INSTALL) --editable '.[$*]'
	@touch $@

# Arm's TOSA reference model pins versions of onnx and NumPy that conflict with ours. Where it has no build,
# the tests that need it skip and say so.
.venv-tosa/done:
	$(PYTHON) -m venv .venv-tosa
	-.venv-tosa/bin/python $(INSTALL) tosa-tools && touch $@

# Only the server program of this package is used, so its dependencies are left out.
.venv-triton/done: | $(BIN)/python
	-$(BIN)/python $(INSTALL) --no-deps --upgrade --target .venv-triton nvidia-pytriton==0.7.0 && touch $@
