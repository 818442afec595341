PYTHON ?= python3
VENV := .venv
INSTALLED := $(VENV)/.installed
CUDA := $(VENV)/.cuda
TEST_MODELS := $(VENV)/test-models
TEST_WEB := $(VENV)/test-web
WEB_PACKAGE := src/glyphline/pipeline/export/browser/package.json

# `make repro GPU=` leaves CUDA's libraries out.
GPU ?= $(shell nvidia-smi --list-gpus 2>/dev/null | grep -q '^GPU' && echo yes)
READY := $(INSTALLED) $(if $(GPU),$(CUDA))
INSTALL ?= $(VENV)/bin/python -m pip install

export PATH := $(CURDIR)/$(VENV)/bin:$(PATH)
export DVC_NO_ANALYTICS := 1
export MLFLOW_DISABLE_TELEMETRY := true
export ORT_DISABLE_TELEMETRY := 1

PORT ?= 5000
PYTEST := $(VENV)/bin/pytest --numprocesses auto --maxprocesses 4

.PHONY: repro test quick lint ui setup lock base locator gpu-check results

repro: $(READY)
	$(VENV)/bin/dvc repro

test: $(READY) $(TEST_MODELS) $(if $(shell command -v npm),$(TEST_WEB))
	$(PYTEST) $(PYTEST_ARGS)

quick: $(READY) $(TEST_MODELS)
	$(PYTEST) -m "not slow" $(PYTEST_ARGS)

lint: $(INSTALLED)
	$(VENV)/bin/ruff check .
	$(VENV)/bin/ruff format --check .
	$(VENV)/bin/lint-imports --no-cache --no-logo
	$(VENV)/bin/mypy

ui: $(INSTALLED)
	$(VENV)/bin/glyphline ui --port $(PORT)

gpu-check: $(READY)
	@$(VENV)/bin/python -m glyphline.commands.gpu_check

setup: $(READY)

# pip compiles bytecode as it installs, which halves the time that importing TensorFlow takes.
$(INSTALLED): requirements.txt pyproject.toml
	@$(PYTHON) -c 'import sys; sys.version_info >= (3, 11) or sys.exit(\
		"glyphline needs Python 3.11 or newer. Name one, as in: make repro PYTHON=python3.12")'
	test -x $(VENV)/bin/pip || $(PYTHON) -m venv $(VENV)
	@echo "Installing the pinned dependencies. This takes a few minutes, once."
	$(INSTALL) --quiet --no-deps --requirement requirements.txt
	$(INSTALL) --quiet --no-deps --no-build-isolation --editable .
	touch $@

$(CUDA): requirements-gpu.txt | $(INSTALLED)
	@echo "Installing CUDA's libraries for the NVIDIA GPU. They take several GB."
	$(INSTALL) --quiet --no-deps --requirement requirements-gpu.txt
	touch $@

$(TEST_MODELS): requirements-models.txt | $(INSTALLED)
	$(INSTALL) --quiet --no-deps --upgrade --target $@ --requirement requirements-models.txt
	touch $@

# ONNX Runtime for the browser, at the version that the example page names.
$(TEST_WEB): $(WEB_PACKAGE) | $(INSTALLED)
	mkdir -p $@ && cp $(WEB_PACKAGE) $@
	npm install --prefix $@ --silent --no-package-lock --no-audit --no-fund --ignore-scripts \
		|| { rm -r $@; exit 1; }
	touch $@

# Measures docs/results.md again, in some three hours on two cores: `make results DATA=FOLDER`.
results: $(READY) $(TEST_MODELS) $(TEST_WEB)
	$(VENV)/bin/python benchmarks/results.py "$(DATA)" \
		"$$(find $(TEST_MODELS) -name '*v6_rec*.onnx')" $(RESULTS_ARGS)

# Trains the built-in base again: see docs/training.md#model-card-of-the-base.
# Needs Debian's apt, and installs nothing.
BASE_FILES := $(VENV)/base-files
BASE_FONTS := \
	3270 adf-accanthis adf-berenis adf-gillius adf-universalis agave anonymous-pro apropal \
	arapey averia-sans-gwf averia-serif-gwf b612 bebas-neue breip cabin cantarell cherrybomb \
	clear-sans cmu comfortaa comic-neue compagnon courier-prime crosextra-caladea \
	crosextra-carlito dancingscript dejavu-extra dosis dotgothic16 fantasque-sans freefont-ttf \
	gemunu-libre gnutypewriter go hack humor-sans inconsolata inter ipafont-mincho \
	jetbrains-mono jura kaushanscript lato league-mono league-spartan leckerli-one lemonada \
	liberation2 lobster lobstertwo manrope millimetre oldstandard open-sans osifont oxygen \
	paratype play quattrocento quicksand roadgeek roboto-slab roboto-unhinted rocknroll \
	routed-gothic rufscript smiley-sans sora staypuft texgyre train tuffy vollkorn woowa-bm \
	wqy-microhei wqy-zenhei yanone-kaffeesatz yusei-magic
base: $(READY)
	mkdir -p $(BASE_FILES)
	cd $(BASE_FILES) && apt-get download wamerican $(addprefix fonts-,$(BASE_FONTS))
	for package in $(BASE_FILES)/*.deb; do dpkg --extract $$package $(BASE_FILES) || exit; done
	$(VENV)/bin/python -m glyphline.pipeline.train.pretrain $(BASE_FILES)/usr/share/fonts \
		$(BASE_FILES)/usr/share/dict/american-english $(BASE_ARGS)

# Trains the built-in locator again: see docs/photographs.md#the-built-in-locator.
locator: $(READY)
	$(VENV)/bin/python -m glyphline.pipeline.train.locator.pretrain $(LOCATOR_ARGS)

# After a change to the dependencies in pyproject.toml. Needs uv.
LOCK := uv pip compile pyproject.toml --extra train --universal --python-version 3.11 --no-annotate \
	--custom-compile-command "make lock"
lock:
	$(LOCK) --quiet --extra caffe --extra ray --extra dev --output-file requirements.txt
	$(LOCK) --extra gpu --constraint requirements.txt | grep -E '^(#|nvidia-)' > requirements-gpu.txt
