# Each target sets up its own environment in .venv.
PYTHON ?= python3
BIN := .venv/bin

.PHONY: demo test differential soak stress models lint bench gpu docs site onnx-suite fuzz fuzz-guided

# Handwritten digits, or with MODEL=file that model.
demo: .venv/with-demo
	$(BIN)/python -m examples.demo $(if $(MODEL),"$(MODEL)")

test: .venv/with-test
	$(BIN)/python -m pytest -q -n auto $(ARGS)

# A million outputs for each operator, type and runtime.
differential: .venv/with-test
	OPSAPI_TEST_OUTPUTS=1000000 $(BIN)/python -m pytest -q -n auto tests/differential $(ARGS)

# 10,000 random graphs, eager against compiled, between guard pages.
soak: .venv/with-test
	OMP_NUM_THREADS=1 $(BIN)/python tests/soak.py $(ARGS)

# MODEL under threads, forks, interrupts, and a thousand loads.
stress: .venv/with-test
	$(BIN)/python tests/stress.py "$(MODEL)" $(ARGS)

# Real .tflite and .onnx files against their runtimes. MODELS is files or folders.
MODELS ?= ../shared/models
models: .venv/with-test
	PYTHONPATH=tests $(BIN)/python -m models $(MODELS) $(ARGS)

lint: .venv/with-lint .venv/with-test
	$(BIN)/ruff check .
	$(BIN)/ruff format --check .
	$(BIN)/mypy
	$(BIN)/lint-imports

bench: .venv/with-bench
	$(BIN)/python -m pip uninstall --quiet --yes openvino-telemetry
	MODELS="$(MODELS)" $(BIN)/python -m benchmarks $(ARGS)

# On a card, with CuPy and a CUDA build of torch in the environment of $(PYTHON).
SANITIZED = $(PYTHON) -m pytest -q tests/test_gpu_products.py -k "cuda and not stand-in"
gpu:
	OPSAPI_REQUIRE=cupy,cuda $(PYTHON) -m pytest -q -k "(cuda or cupy) and not stand-in" $(ARGS)
	MODELS="$(MODELS)" $(PYTHON) -m benchmarks gpu_models gpu_operators gpu
	if command -v compute-sanitizer; then for tool in memcheck racecheck; do \
		compute-sanitizer --tool $$tool --error-exitcode 1 $(SANITIZED) || exit; done; fi

# Every one of ONNX's node cases, on numpy and on cpu.
onnx-suite: .venv/with-test
	$(BIN)/python tests/onnx_suite.py $(ARGS)

# Load and run 100,000 mutated files; or let atheris steer by coverage, for a minute.
fuzz: .venv/with-test
	PYTHONPATH=tests $(BIN)/python -m fuzzing --models $(firstword $(MODELS)) $(ARGS)

fuzz-guided: .venv/with-test .venv/with-fuzz
	PYTHONPATH=tests $(BIN)/python -m fuzzing.guided -max_total_time=60 $(ARGS)

# Rewrite the tables that the docs take from the code.
docs: .venv/with-test
	$(BIN)/python docs/tables.py

# The manual and the API reference, in site/.
site: .venv/with-site
	$(BIN)/mkdocs build

$(BIN)/python:
	$(PYTHON) -m venv .venv

.venv/with-%: pyproject.toml | $(BIN)/python
	$(BIN)/python -m pip install --quiet --editable ".[$*]"
	touch $@
