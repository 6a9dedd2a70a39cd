PYTHON ?= python3
BIN := .venv/bin

# pip compiles nothing, since most modules are never imported. Unless Python may keep the bytecode of those that are,
# every process compiles torch again.
unexport PYTHONDONTWRITEBYTECODE

.PHONY: demo test lint test-install

demo: .venv/ready
	$(BIN)/seqtune demo

test: .venv/ready
	$(BIN)/pytest --numprocesses 2 --dist loadfile --no-loadscope-reorder

lint: .venv/ready
	$(BIN)/ruff check .
	$(BIN)/ruff format --check .
	$(BIN)/mypy
	$(BIN)/lint-imports

# Install a built wheel and the committed code, and run the demo from each outside the checkout.
test-install:
	PYTHON=$(PYTHON) bash .ci/test-install

.venv/ready: requirements-dev.txt pyproject.toml
	$(PYTHON) -m venv .venv
	$(BIN)/pip install --quiet --no-compile --requirement requirements-dev.txt --editable '.[all]'
	touch $@
