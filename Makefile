PYTHON ?= python3
BIN := .venv/bin

.PHONY: demo test lint protos constraints

demo: .venv/.ray
	$(BIN)/autoscalerd demo

# Ray starts three times slower when Python may not cache its bytecode.
unexport PYTHONDONTWRITEBYTECODE

test: lint
	$(BIN)/pytest -n 2 --dist loadgroup --durations 10

lint: .venv/.dev
	$(BIN)/ruff check .
	$(BIN)/ruff format --check .
	$(BIN)/mypy
	$(BIN)/lint-imports

# Generated code loads only on a protobuf at least as new as its generator, hence the old one.
protos:
	$(PYTHON) -m venv .venv-protoc
	.venv-protoc/bin/pip install --quiet grpcio-tools==1.66.2 mypy-protobuf==3.6.0
	PATH="$(CURDIR)/.venv-protoc/bin:$$PATH" python -m grpc_tools.protoc -I protos \
		--python_out=. --mypy_out=. protos/autoscalerd/gcs/wire.proto

constraints: .venv/.dev
	$(BIN)/pip install --quiet --upgrade --upgrade-strategy eager --editable '.[dev]'
	{ head -n 1 constraints.txt; $(BIN)/pip freeze --exclude-editable; } > constraints.new
	mv constraints.new constraints.txt

.venv/.ray .venv/.dev: .venv/.%: pyproject.toml constraints.txt
	$(PYTHON) -m venv .venv
	$(BIN)/pip install --quiet --constraint constraints.txt --editable '.[$*]'
	touch $@
