PYTHON ?= python3
BIN := .venv/bin
PIP := $(BIN)/python -m pip install --quiet --disable-pip-version-check --cache-dir .cache/pip

.PHONY: demo model service test lint bench lock

demo: .venv/demo.installed
	@PYTHONPATH=docs/examples $(BIN)/python -m local_model.demo $(MODEL)

model: .venv/demo.installed
	@PYTHONPATH=docs/examples $(BIN)/python -m local_model

service: .venv/service.installed
	@PYTHONPATH=docs/examples $(BIN)/python -m service $(MODEL) $(ARGS)

test: .venv/dev.installed
	$(BIN)/python -m pytest $(ARGS)

lint: .venv/dev.installed
	$(BIN)/ruff check .
	$(BIN)/ruff format --check .
	$(BIN)/mypy
	$(BIN)/lint-imports

bench: $(BIN)/python
	$(BIN)/python benchmarks/run.py $(ARGS)

lock: $(BIN)/python
	$(PIP) uv
	$(BIN)/uv pip compile pyproject.toml --all-extras --universal --python-version 3.11 \
		--no-header --no-annotate --quiet --output-file requirements.lock

$(BIN)/python:
	@$(PYTHON) -c 'import sys; sys.exit(sys.version_info < (3, 11) and "agentrt needs Python 3.11 or later: try make PYTHON=python3.11")'
	$(PYTHON) -m venv .venv

.venv/%.installed: pyproject.toml requirements.lock | $(BIN)/python
	@echo "Installing Python packages into .venv ..."
	@$(PIP) --constraint requirements.lock --editable '.[$*]'
	@touch $@
