# Needs only Python 3.11 or newer. Everything else is installed into .venv, at the versions in requirements.lock.
PYTHON ?= python3
BIN := .venv/bin
INSTALL := $(BIN)/python -m pip install --quiet --disable-pip-version-check --constraint requirements.lock
PROTOS := $(wildcard adapters/grpc/protos/*.proto)

.PHONY: demo test test-unit test-long test-machine lint bench protos docs lock

demo: .venv/.runtime
	$(BIN)/gpudra simulate --node pascal=p4:4 --node turing=t4:4 --node ada=l4:4 --node mixed=p4,h100 examples/demo

# Tests on a real node mostly wait, so it takes three workers to keep two cores busy.
# Hundreds of them start gpudra, which under PYTHONDONTWRITEBYTECODE would be compiled each time.
test: lint
	$(BIN)/python -m compileall -q core adapters gpudra tests/support
	$(BIN)/pytest --numprocesses 3 --dist loadgroup -m 'not long' $(PYTEST_ARGS)

test-unit: .venv/.dev
	$(BIN)/pytest -m 'not long' tests/unit $(PYTEST_ARGS)

test-long: .venv/.dev
	$(BIN)/pytest -m long --timeout 3600 $(PYTEST_ARGS)

test-machine: .venv/.dev
	$(BIN)/pytest --numprocesses auto -m long --timeout 3600 tests/integration/recovery/test_state_machine*.py $(PYTEST_ARGS)

lint: .venv/.dev
	$(BIN)/ruff check
	$(BIN)/ruff format --check
	$(BIN)/mypy
	$(BIN)/mypy examples/own-steps
	$(BIN)/lint-imports --no-cache

bench: .venv/.dev
	$(BIN)/python -m benchmarks $(BENCH)

protos: .venv/.dev
	$(BIN)/python -m grpc_tools.protoc --proto_path=. --python_out=. --pyi_out=. $(PROTOS)

docs: .venv/.dev
	$(BIN)/python -m tests.support.step_table

lock: .venv/.dev
	$(BIN)/uv pip compile --quiet --universal --python-version 3.11 --extra dev --no-header --no-annotate \
		pyproject.toml --output-file requirements.lock

$(BIN)/python:
	@$(PYTHON) -c 'import sys; sys.exit(sys.version_info < (3, 11) and "gpudra needs Python 3.11 or newer: try make PYTHON=python3.11")'
	$(PYTHON) -m venv .venv

.venv/.runtime: pyproject.toml requirements.lock | $(BIN)/python
	$(INSTALL) --no-compile --editable '.[plan]'
	@touch $@

.venv/.dev: pyproject.toml requirements.lock | $(BIN)/python
	$(INSTALL) --editable '.[dev]'
	@touch $@ .venv/.runtime
