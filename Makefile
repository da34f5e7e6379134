# Needs only Python 3.11 or later. Everything is installed into .tools and .venv.
PYTHON ?= python3
UV := .tools/bin/uv
BIN := .venv/bin

.PHONY: demo test pytest bench lint install install-all

demo: install
	mkdir -p .demo && touch .demo/isowatch.toml # not your own settings, which may name a real PACS
	$(BIN)/isowatch demo --config .demo/isowatch.toml

test: install-all
	$(MAKE) --jobs 2 --old-file install-all lint pytest

# Three workers keep two cores busy while tests wait for their servers.
pytest: install-all
	OPENBLAS_NUM_THREADS=1 $(BIN)/pytest --numprocesses 3 --dist loadfile --no-loadscope-reorder

bench: install-all
	OPENBLAS_NUM_THREADS=1 $(BIN)/python -m ops.benchmarks

lint: install-all
	$(BIN)/ruff check .
	$(BIN)/ruff format --check .
	$(BIN)/mypy
	$(BIN)/lint-imports

install: $(UV)
	$(UV) sync --frozen --inexact --no-dev --compile-bytecode --python $(PYTHON)

install-all: $(UV)
	$(UV) sync --frozen --inexact --extra train --compile-bytecode --python $(PYTHON)

$(UV):
	$(PYTHON) -m venv .tools
	.tools/bin/pip install --quiet uv
