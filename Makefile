PYTHON ?= python3
OUT ?= results
BIN := .venv/bin
READY := .venv/.ready

.PHONY: run test lint wheel-check benchmark

run: $(READY)
	$(BIN)/hetevidence reproduce --out $(OUT)

test: $(READY)
	$(BIN)/pytest -n 2

lint: $(READY)
	$(BIN)/ruff check .
	$(BIN)/ruff format --check .

# Builds the wheel, runs it from outside the checkout, and type-checks what it installed.
wheel-check: $(READY)
	bash .ci/wheel-check

benchmark: $(READY)
	$(BIN)/python benchmarks/speed.py
	$(BIN)/python benchmarks/scaling.py

$(READY): pyproject.toml constraints.txt
	$(PYTHON) -m venv .venv
	$(BIN)/pip install --quiet -c constraints.txt -e ".[dev,dask]"
	touch $@
