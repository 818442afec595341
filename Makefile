PYTHON ?= python3
VENV := .venv
INSTALLED := $(VENV)/.installed

export PATH := $(CURDIR)/$(VENV)/bin:$(PATH)
export DVC_NO_ANALYTICS := 1
export MLFLOW_DISABLE_TELEMETRY := true
export ORT_DISABLE_TELEMETRY := 1

PORT ?= 5000

.PHONY: repro test lint ui setup lock

repro: $(INSTALLED)
	$(VENV)/bin/dvc repro

test: $(INSTALLED)
	$(VENV)/bin/pytest $(PYTEST_ARGS)

lint: $(INSTALLED)
	$(VENV)/bin/ruff check .
	$(VENV)/bin/ruff format --check .
	$(VENV)/bin/mypy

# Job workers serve only MLflow's GenAI features, and cost eight processes.
ui: export MLFLOW_SERVER_ENABLE_JOB_EXECUTION := false
ui: $(INSTALLED)
	@echo 'Open http://127.0.0.1:$(PORT), and choose "Model training" at the top left.'
	$(VENV)/bin/mlflow ui --backend-store-uri "$${MLFLOW_TRACKING_URI:-sqlite:///mlflow.db}" \
		--host 127.0.0.1 --port $(PORT) --workers 1

setup: $(INSTALLED)

# pip compiles bytecode as it installs, which halves the time that importing TensorFlow takes.
$(INSTALLED): requirements.txt pyproject.toml
	@$(PYTHON) -c 'import sys; sys.version_info >= (3, 11) or sys.exit(\
		"glyphline needs Python 3.11 or newer. Name one, as in: make repro PYTHON=python3.12")'
	test -x $(VENV)/bin/pip || $(PYTHON) -m venv $(VENV)
	@echo "Installing the pinned dependencies. This takes a few minutes, once."
	$(VENV)/bin/python -m pip install --quiet --no-deps --requirement requirements.txt
	$(VENV)/bin/python -m pip install --quiet --no-deps --no-build-isolation --editable .
	touch $@

# After a change to the dependencies in pyproject.toml. Needs uv.
lock:
	uv pip compile pyproject.toml --all-extras --universal --python-version 3.11 \
		--no-annotate --custom-compile-command "make lock" --quiet --output-file requirements.txt
