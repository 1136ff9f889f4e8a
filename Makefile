PYTHON ?= $(shell command -v python3.15 || echo python3)
BIN := .venv/bin

.PHONY: demo test lint

demo: .venv/installed
	$(BIN)/mailfilter demo $(ARGS)

# Where Python may not write bytecode, each process that the tests start would compile the package again.
test: .venv/installed-dev
	$(BIN)/python -m compileall -q mailfilter
	$(BIN)/pytest -n 3 $(ARGS)

lint: .venv/installed-dev
	$(BIN)/ruff check .
	$(BIN)/ruff format --check .
	$(BIN)/mypy --strict mailfilter
	$(BIN)/lint-imports --no-cache

$(BIN)/pip:
	$(PYTHON) -m venv .venv

.venv/installed: pyproject.toml | $(BIN)/pip
	$(BIN)/pip install --quiet --editable .
	touch $@

.venv/installed-dev: pyproject.toml | $(BIN)/pip
	$(BIN)/pip install --quiet --editable '.[dev]'
	touch $@ .venv/installed
