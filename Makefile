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

.PHONY: demo test lint kernels gpu light lowest

demo: $(VENV)/installed
	$(BIN)/evidential-pose demo

test: lint kernels
	OMP_NUM_THREADS=1 $(BIN)/python -m pytest --numprocesses 2 --dist worksteal

# Otherwise both workers would compile them. With `make -j2`, this runs beside the lint.
kernels: $(VENV)/installed
	$(BIN)/python -c 'import evidential_pose as ep; ep.Predictor(ep.load_model("untrained"))'

gpu: $(VENV)/installed
	$(BIN)/python benchmarks/gpu.py

# The node, from a new environment that has only requirements-node.txt and rclpy.
light: $(VENV)/installed
	LIGHT_INSTALL=1 $(BIN)/python -m pytest test/ros/test_install.py

# Some tests of each part, with the oldest release of each library that setup.py allows.
lowest: $(VENV)/installed
	$(PYTHON) -m venv --clear .venv-lowest
	touch .venv-lowest/COLCON_IGNORE
	$(BIN)/python -c 'import importlib.metadata as m; print(*(r.replace(">=", "==") \
		for r in m.requires("evidential_pose") if ";" not in r), sep="\n")' > .venv-lowest/pins.txt
	.venv-lowest/bin/pip install --quiet -r .venv-lowest/pins.txt --editable '.[test]'
	OMP_NUM_THREADS=1 .venv-lowest/bin/python -m pytest --numprocesses 2 \
		test/cli/test_commands.py test/model/test_golden.py test/propagation test/recordings

lint: $(VENV)/installed
	$(BIN)/ruff check .
	$(BIN)/ruff format --check .
	$(BIN)/mypy
	$(BIN)/lint-imports

$(VENV)/installed: setup.py constraints.txt
	$(PYTHON) -m venv $(VENV_OPTIONS) $(VENV)
	touch $(VENV)/COLCON_IGNORE
	$(BIN)/python -m pip install --quiet --upgrade pip
	$(BIN)/python -m pip install $(PIP_OPTIONS) $(PINS) --editable '.[$(EXTRAS)]'
	touch $@
