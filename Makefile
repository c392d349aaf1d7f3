PYTHON ?= python3.14
BIN = .venv/bin
LAVA = lava-nc==0.10.0 lava-dl==0.6.0

.PHONY: demo install test lint

demo: install
	$(BIN)/neurodet demo

test: .venv/dev
	$(BIN)/pytest -n 2

lint: .venv/dev
	$(BIN)/ruff check .
	$(BIN)/ruff format --check .
	$(BIN)/mypy

install: .venv/installed

# Lava's own pins admit only Python 3.10 and NumPy 1, so pyproject.toml lists what it imports.
.venv/installed: pyproject.toml constraints.txt
	$(PYTHON) -m venv .venv
	$(BIN)/pip install --quiet --no-warn-conflicts -c constraints.txt -e .
	$(BIN)/pip install --quiet --no-deps --ignore-requires-python $(LAVA)
	touch $@

.venv/dev: .venv/installed
	$(BIN)/pip install --quiet --no-warn-conflicts -c constraints.txt -e ".[dev]"
	touch $@

# Untouched lava-dl at its own pins, for the test of sim/stock_netx.py. It needs Python 3.10.
PYTHON310 ?= python3.10
.venv-stock/installed:
	$(PYTHON310) -m venv .venv-stock
	.venv-stock/bin/pip install --quiet uv
	.venv-stock/bin/uv pip install --quiet --python .venv-stock/bin/python $(LAVA)
	touch $@
