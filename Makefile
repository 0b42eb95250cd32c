# Each target first sets up what it needs in .venv. All it takes is Python 3.11 or later.
VENV ?= .venv
STUDY ?= studies/quickstart.yaml
BIN := $(VENV)/bin
PYTHON ?= $(shell for name in python3 python3.13 python3.12 python3.11 python; do \
	$$name -c 'import sys; sys.exit(sys.version_info < (3, 11))' 2>/dev/null && echo $$name && break; done)
INSTALL := $(BIN)/python -m pip install --disable-pip-version-check --constraint constraints.txt

.PHONY: study test lint wheel

study: $(VENV)/installed
	$(BIN)/rnnstudy run $(STUDY)
	@echo "To type these commands, first: . $(BIN)/activate"

test: $(VENV)/installed-dev
	$(BIN)/python -m pytest --numprocesses 2 --dist loadfile

lint: $(VENV)/installed-dev
	$(BIN)/ruff check .
	$(BIN)/ruff format --check .
	$(BIN)/mypy
	$(BIN)/lint-imports

wheel: $(VENV)/installed-dev
	bash .ci/check-wheel $(BIN)/python

$(BIN)/python:
	$(or $(PYTHON),$(error Python 3.11 or later was not found. Name it with PYTHON=/path/to/python)) -m venv $(VENV)

$(VENV)/installed: pyproject.toml constraints.txt | $(BIN)/python
	$(INSTALL) --editable .
	touch $@

$(VENV)/installed-dev: pyproject.toml constraints.txt | $(BIN)/python
	$(INSTALL) --editable '.[dev]'
	touch $@ $(VENV)/installed
