PYTHON ?= python3
BIN := .venv/bin
DATA ?= data

.PHONY: install demo test quick lint benchmark

install: .venv/installed

.venv/installed: pyproject.toml constraints.txt
	$(PYTHON) -m venv .venv
	$(BIN)/pip install --quiet --constraint constraints.txt --editable ".[demo,images,benchmarks,dev]"
	touch $@

demo: install
	$(BIN)/labelemb train examples/tickets.csv --labels examples/labels.csv --out runs/demo --overwrite
	$(BIN)/labelemb predict runs/demo examples/new_tickets.csv

lint: install
	$(BIN)/ruff check .
	$(BIN)/ruff format --check .
	$(BIN)/mypy
	$(BIN)/lint-imports

test: lint
	$(BIN)/pytest --numprocesses 2

quick: install
	$(BIN)/pytest --numprocesses 2 -m "not slow"

.venv-peers/installed: benchmarks/requirements.txt
	$(PYTHON) -m venv .venv-peers
	.venv-peers/bin/pip install --quiet --requirement $<
	touch $@

benchmark: install .venv-peers/installed
	$(BIN)/python -m benchmarks.run $(DATA) $(SUITES)
