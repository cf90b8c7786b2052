PYTHON ?= python3
VENV ?= .venv
BIN = $(VENV)/bin

.PHONY: install demo test gpu-test gpu-benchmark lint reference test-lowest

install: $(VENV)/.installed

$(BIN)/pip:
	$(PYTHON) -m venv $(VENV)

# dgbench with the extras and the tools that its tests need.
$(VENV)/.installed: pyproject.toml | $(BIN)/pip
	$(BIN)/python -m pip install $(PIP_FLAGS) --editable '.[dev]'
	touch $(VENV)/.installed-core $@

# dgbench alone.
$(VENV)/.installed-core: pyproject.toml | $(BIN)/pip
	$(BIN)/python -m pip install $(PIP_FLAGS) --editable .
	touch $@

demo: $(VENV)/.installed-core
	$(BIN)/dgbench demo

test: install
	$(BIN)/python -m pytest --numprocesses auto --maxprocesses 4 --dist worksteal

# The tests, with the lowest version that pyproject.toml allows of every library.
test-lowest:
	$(PYTHON) -m venv $(VENV)-lowest
	$(PYTHON) tests/release/lowest.py > $(VENV)-lowest/constraints.txt
	$(MAKE) test VENV=$(VENV)-lowest PIP_FLAGS='--constraint $(VENV)-lowest/constraints.txt'

gpu-test: install
	$(BIN)/python -c 'import sys, torch; torch.cuda.is_available() or sys.exit("PyTorch finds no CUDA device.")'
	$(BIN)/python -m pytest tests/engine/test_cuda.py

gpu-benchmark: install
	$(BIN)/python benchmarks/speed.py --synthetic --device cuda --batch-size 32 --races rivals --workers 4

reference: install
	$(BIN)/python -m reference queue

lint: install
	$(BIN)/ruff check .
	$(BIN)/ruff format --check .
	$(BIN)/mypy
	$(BIN)/lint-imports
