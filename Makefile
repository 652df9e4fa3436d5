PYTHON ?= python3
OUT ?= results
BIN := .venv/bin
READY := .venv/.ready
JSPSYCH := .venv/js/node_modules/jspsych

.PHONY: run test lint wheel-check benchmark

run: $(READY)
	$(BIN)/hetevidence reproduce --out $(OUT)

test: $(READY) $(JSPSYCH)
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

# Without npm, the tests of the experiment's page skip and say so.
$(JSPSYCH): | $(READY)
	-npm install --silent --no-save --no-package-lock --ignore-scripts --prefix .venv/js jspsych@8.3.0

$(READY): pyproject.toml constraints.txt
	$(PYTHON) -m venv .venv
	$(BIN)/pip install --quiet -c constraints.txt -e ".[dev,dask]"
	touch $@
