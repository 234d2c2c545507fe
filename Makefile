PORT ?= 8000
DURATION ?= 1800
BIN := .venv/bin
PYTHON_WITH_TOOLS := PATH="$$PATH:$(CURDIR)/.venv/tools/bin" $(BIN)/python
PYTEST := $(PYTHON_WITH_TOOLS) -m pytest -ra

# uv installs no bytecode. With this variable, which many containers set, each process compiles every import.
unexport PYTHONDONTWRITEBYTECODE

.PHONY: run test faults fuzz soak lint constraints venv install install-dev install-servers

run: install
	$(BIN)/retina serve --demo --port $(PORT)

# Many tests wait for servers, so three processes suit even two cores. Each process gets one thread,
# because OpenMP and BLAS threads busy-wait when they outnumber the cores.
test: install-servers
	OMP_NUM_THREADS=1 OPENBLAS_NUM_THREADS=1 $(PYTEST) --numprocesses 3 --dist loadfile

faults: install-servers
	$(PYTEST) tests/system/test_faults.py tests/camera/test_watcher.py --full

fuzz: install-servers
	$(PYTEST) tests/system/test_openapi.py --full

soak: install-servers
	$(PYTHON_WITH_TOOLS) -m benchmarks.soak --seconds $(DURATION) $(SOAK_OPTIONS)

lint: install-dev
	$(BIN)/ruff check .
	$(BIN)/ruff format --check .
	$(BIN)/mypy
	$(BIN)/lint-imports

# Pins the installed versions. Upgrade them in .venv first, and run the tests afterwards.
constraints: install-dev
	$(BIN)/uv pip freeze --python $(BIN)/python --exclude-editable \
		| grep -Ev '^(pip=|nvidia-|cuda-|triton=)' | sed 's/+cpu$$//' > constraints.txt

venv:
	@bash scripts/create-venv

install: venv
	@bash scripts/install-packages run

install-dev: venv
	@bash scripts/install-packages test

install-servers: install-dev
	@bash .ci/install-servers
