PYTHON ?= python3
BIN := .venv/bin

# Without bytecode, each import of torch takes five times as long.
unexport PYTHONDONTWRITEBYTECODE

.PHONY: demo test test-gpu docs chaos bench lint types imports wheel check lock

demo: .venv/installed
	$(BIN)/trainwire demo

# Much of a test is waiting for servers. Two of the three workers start a stack: see tests/conftest.py.
test: .venv/installed
	$(BIN)/pytest --numprocesses 3 --dist loadgroup

# Every path that uses CUDA, with no network and no servers. DEVICE=cpu runs them with no GPU.
DEVICE ?= cuda
test-gpu: .venv/installed
	DEVICE=$(DEVICE) HF_HUB_OFFLINE=1 $(BIN)/pytest tests/gpu/cases.py --verbose

# All of them take hours: make bench ONLY="latency sdk_cost"
bench: .venv/installed
	$(BIN)/python benchmarks/run_all.py $(ONLY)

SEED ?= 1
KILLS ?= 100
chaos: .venv/installed
	$(BIN)/python -m tests.chaos --seed $(SEED) --kills $(KILLS)

docs: .venv/installed
	$(BIN)/python docs/generate.py

check: lint types imports wheel

lint: .venv/installed
	$(BIN)/ruff check .
	$(BIN)/ruff format --check .

types: .venv/installed
	$(BIN)/mypy

imports: .venv/installed
	$(BIN)/lint-imports

wheel: .venv/installed
	$(BIN)/python .ci/check_wheel.py

lock:
	$(BIN)/uv pip compile --quiet --universal --python-version 3.11 --extra dev --no-header --no-annotate \
		pyproject.toml -o requirements.lock

.venv/installed: pyproject.toml requirements.lock tests/verl.txt
	test -x $(BIN)/python || $(PYTHON) -m venv .venv
	$(BIN)/python -m pip install --quiet $$(grep '^uv==' requirements.lock)
	$(BIN)/uv pip install --system-certs --python $(BIN)/python -r requirements.lock
	$(BIN)/uv pip install --python $(BIN)/python --no-deps --no-build-isolation --editable .
	# verl pins an older NumPy, so it stays apart. A test asks it to validate our settings.
	$(BIN)/uv pip install --system-certs --python $(BIN)/python --no-deps --target .venv/verl -r tests/verl.txt
	touch $@
