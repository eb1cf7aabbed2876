PYTHON ?= python3
# Where to get torch, if not from pip's usual index: its CPU build is far smaller on Linux.
TORCH_INDEX ?=
FIRST ?= 1000
COUNT ?= 2000
BIN := .venv/bin

.PHONY: demo test lint fuzz bench gallery

demo: .venv/.run
	$(BIN)/python train.py -m model=rff solver=exact 'width=range(10,2001,10)' trials=5 out=outputs/demo

# Many processes start, and with PYTHONDONTWRITEBYTECODE each would compile the package again.
test: .venv/.dev
	$(BIN)/python -m compileall -q ddtorch
	$(BIN)/pytest -n auto --maxprocesses 4 --dist worksteal -q

# The agreement of every way to a row, on more seeds than `test` has time for.
fuzz: .venv/.dev
	DDTORCH_SEEDS='$(FIRST) $(COUNT)' $(BIN)/pytest -n auto -q tests/test_agreement.py

lint: .venv/.dev
	$(BIN)/ruff check .
	$(BIN)/ruff format --check .
	$(BIN)/mypy
	$(BIN)/lint-imports

bench: .venv/.dev
	$(BIN)/python -m compileall -q ddtorch
	$(BIN)/python -m benchmarks $(SECTIONS)

gallery: .venv/.run
	$(BIN)/python docs/generate.py --figures

# constraints.txt pins every version; each target installs only what it needs.
.venv/.run: pyproject.toml constraints.txt
	$(PYTHON) -m venv .venv
ifneq ($(TORCH_INDEX),)
	$(BIN)/pip install -q -c constraints.txt --no-deps --index-url '$(TORCH_INDEX)' torch
else
	@echo "On Linux, torch's CUDA build takes about 5 GB. The README has a route without it."
endif
	$(BIN)/pip install -q -c constraints.txt -e .
	touch $@

.venv/.dev: .venv/.run
	$(BIN)/pip install -q -c constraints.txt -e '.[dev]'
	touch $@
