PYTHON ?= python3
VENV ?= .venv
JOBS ?= 3
BIN := $(VENV)/bin
GRPC := platform/roost/gateway/grpc
READY := $(VENV)/.ready

.PHONY: run test lint bench protos lock

run: $(READY)
	$(BIN)/roost up --demo $(ARGS)

test: lint
	$(BIN)/pytest --numprocesses $(JOBS) $(ARGS)

lint: $(READY)
	$(BIN)/ruff check .
	$(BIN)/ruff format --check .
	$(BIN)/mypy
	$(BIN)/lint-imports

.env:
	umask 077; for name in ROOST_TOKEN POSTGRES_PASSWORD REDIS_PASSWORD STORE_PASSWORD; do \
		echo $$name=$$(od -An -N24 -tx1 /dev/urandom | tr -d ' \n'); done > $@

bench: $(READY)
	$(BIN)/python -m tests.benchmarks $(ARGS)

protos: $(READY)
	cd workers/dialects/tfserving && $(abspath $(BIN))/python -m grpc_tools.protoc -I. -oserving.binpb serving.proto
	cd $(GRPC) && $(abspath $(BIN))/python -m grpc_tools.protoc -I. -overtex.binpb predict.proto
	$(BIN)/uv run --no-project --with google-cloud-aiplatform==2.13.0 tests/outside/export_descriptors.py $(GRPC)/vertex.binpb

lock: $(BIN)/uv
	$(BIN)/uv pip compile --quiet pyproject.toml --all-extras --group dev --universal \
		--python-version 3.11 --no-annotate --custom-compile-command "make lock" -o requirements.txt

$(BIN)/uv:
	@$(PYTHON) -c 'import sys; (3, 11) <= sys.version_info[:2] <= (3, 13) or sys.exit("Roost needs Python 3.11 to 3.13. Name one, as in: make run PYTHON=python3.12")'
	$(PYTHON) -m venv $(VENV)
	$(BIN)/pip install --quiet uv

$(READY): requirements.txt pyproject.toml | $(BIN)/uv
	$(BIN)/uv pip install --quiet --python $(BIN)/python --compile-bytecode -r requirements.txt -e .
	touch $@
