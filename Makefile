PYTHON ?= python3
OUT ?= results
SEED ?= 0
BIN := .venv/bin
INSTALLED := .venv/.installed
READY := .venv/.ready
# The pins are the versions that were tested, on Linux. Other systems take the newest that they can.
PINS := $(if $(filter Linux,$(shell uname)),-c constraints.txt)
JSPSYCH := .venv/js/node_modules/@jspsych

.PHONY: run test test-slow test-all quick docs lint wheel-check benchmark mutate

run: $(INSTALLED)
	$(BIN)/hetevidence reproduce --out $(OUT)

test: $(READY) $(JSPSYCH)
	$(BIN)/pytest -n 2 --dist worksteal -m "not slow and not long"

test-slow: $(READY) $(JSPSYCH)
	$(BIN)/pytest -n 2 --dist worksteal -m "slow and not long"

test-all: $(READY) $(JSPSYCH)
	$(BIN)/pytest -n 2 --dist worksteal

quick: $(READY)
	$(BIN)/pytest -n 2 $(addprefix tests/test_,$(addsuffix .py,task env solver rules reading layout))

# It runs the tutorials. The API page is read from the sources, laid out as a wheel has them.
docs: $(READY)
	rm -rf build/source && mkdir -p build/source
	cp -r hetevidence_gym build/source && cp -r agents normative experiments build/source/hetevidence_gym
	$(BIN)/mkdocs build

lint: $(READY)
	$(BIN)/ruff check .
	$(BIN)/ruff format --check .

# Builds the wheel, runs it from outside the checkout, and type-checks what it installed.
wheel-check: $(READY)
	bash .ci/wheel-check

benchmark: $(READY)
	$(BIN)/python benchmarks/speed.py
	$(BIN)/python benchmarks/scaling.py

# Plants faults in the source, and lists those that no test notices. It takes about an hour.
mutate: $(READY) $(JSPSYCH)
	$(BIN)/pip install --quiet $(PINS) -e ".[mutate]"
	$(BIN)/python tests/mutate.py --seed $(SEED)

# Without npm, the tests of the experiment's page skip and say so.
$(JSPSYCH): | $(READY)
	-npm install --silent --no-save --no-package-lock --ignore-scripts --prefix .venv/js jspsych@8.3.0 \
		@jspsych/plugin-survey-likert@2.2.0 @jspsych/plugin-survey-multi-choice@2.2.1 @jspsych/plugin-survey-text@2.1.1

$(INSTALLED): pyproject.toml constraints.txt
	$(PYTHON) -m venv .venv
	$(BIN)/pip install --quiet $(PINS) -e .
	touch $@

$(READY): $(INSTALLED)
	$(BIN)/pip install --quiet $(PINS) -e ".[dev,dask,jax]"
	touch $@
