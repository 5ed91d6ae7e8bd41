# With a sourced ROS 2 the environment sees the system's packages; without, it gets the `ros` extra.
PYTHON ?= python3
ifdef ROS_DISTRO
VENV ?= .venv-$(ROS_DISTRO)
VENV_OPTIONS := --system-site-packages
EXTRAS := test,dev
# The distribution's messages are compiled against its own major version of NumPy.
NUMPY := $(shell $(PYTHON) -c 'import numpy; print(numpy.__version__[0])')
PINS := 'numpy==$(NUMPY).*' $(shell grep -E '^(torch|ruff|mypy)==' constraints.txt)
else
VENV ?= .venv
EXTRAS := test,dev,ros
PINS := --constraint constraints.txt
endif
BIN := $(VENV)/bin

.PHONY: demo test lint gpu

demo: $(VENV)/installed
	$(BIN)/evidential-pose demo

test: lint
	OMP_NUM_THREADS=1 $(BIN)/python -m pytest --numprocesses 2

gpu: $(VENV)/installed
	$(BIN)/python benchmarks/gpu.py

lint: $(VENV)/installed
	$(BIN)/ruff check .
	$(BIN)/ruff format --check .
	$(BIN)/mypy
	$(BIN)/lint-imports

$(VENV)/installed: setup.py constraints.txt
	$(PYTHON) -m venv $(VENV_OPTIONS) $(VENV)
	touch $(VENV)/COLCON_IGNORE
	$(BIN)/python -m pip install --quiet --upgrade pip
	$(BIN)/python -m pip install $(PINS) --editable '.[$(EXTRAS)]'
	touch $@
