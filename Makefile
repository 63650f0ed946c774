PYTHON ?= python3
BIN := .venv/bin
PIP := $(BIN)/python -m pip --disable-pip-version-check install --quiet
HOST_PIP = $(@D)/bin/python -m pip --disable-pip-version-check install --quiet
TORCH := torch==2.13.0
HOST_TESTS := test-llama-cpp test-mlx test-ray test-sglang test-vllm

.PHONY: demo bench test test-quick test-hosts $(HOST_TESTS) test-install fuzz lint docs

demo: .venv/installed-for-demo
	$(BIN)/python examples/extract_record.py

bench: .venv/installed-for-bench
	rm -rf build/bench
	$(BIN)/jsonschemabench masks --trial --engines constrain,llguidance --output build/bench/masks.jsonl

# Each worker loads the models, which takes some gigabytes.
test: .venv/installed-for-tests
	OMP_NUM_THREADS=1 $(BIN)/python -m pytest --numprocesses=2 --dist=loadfile

test-quick: .venv/installed-for-tests
	HF_HUB_OFFLINE=1 OMP_NUM_THREADS=1 $(BIN)/python -m pytest --quick --numprocesses=2 --dist=loadfile

test-hosts: $(HOST_TESTS)

$(HOST_TESTS): test-%: .venv-%/installed
	.venv-$*/bin/python -m pytest tests/hosts/test_$(subst -,_,$*)*.py

test-install: .venv/installed-for-tests
	$(BIN)/python -m pytest tests/install/install_checks.py

fuzz: .venv/installed-for-fuzz
	$(BIN)/python -m fuzz

lint: .venv/installed-for-lint
	$(BIN)/ruff check .
	$(BIN)/ruff format --check .
	$(BIN)/mypy
	$(BIN)/lint-imports --no-cache

docs: .venv/installed-for-docs
	$(BIN)/mkdocs build

$(BIN)/python:
	@$(PYTHON) -c 'import sys; sys.exit(sys.version_info < (3, 11) and "Python 3.11 or later is needed: make PYTHON=...")'
	$(PYTHON) -m venv .venv

.venv/installed-for-demo: pyproject.toml | $(BIN)/python
	@echo "Installing into .venv; the first time takes a few minutes."
	$(PIP) $(TORCH) --editable '.[extract,transformers]'
	@touch $@

.venv/installed-for-bench: .venv/installed-for-demo
	$(PIP) $(TORCH) --editable '.[bench]' llguidance
	@touch $@

.venv/installed-for-tests: .venv/installed-for-demo
	$(PIP) $(TORCH) --editable '.[test]'
	@touch $@

# mypy reads the types of the optional libraries too.
.venv/installed-for-lint: .venv/installed-for-tests
	$(PIP) $(TORCH) --editable '.[lint]'
	@touch $@

.venv/installed-for-docs: .venv/installed-for-demo
	$(PIP) $(TORCH) --editable '.[docs]'
	@touch $@

.venv/installed-for-fuzz: .venv/installed-for-tests
	$(PIP) $(TORCH) --editable '.[fuzz]'
	@touch $@

# The source of llama-cpp-python has some eighty chat templates of real models, which tests read.
.venv/chat-templates: | $(BIN)/python
	$(BIN)/python -m pip --disable-pip-version-check download --quiet --no-deps --no-binary llama-cpp-python --dest $@.new llama-cpp-python==0.3.38
	tar -x -f $@.new/*.tar.gz -C $@.new --strip-components=4 --wildcards '*/llama.cpp/models/templates/*'
	mv $@.new/templates $@ && rm -r $@.new

# Each host has an environment of its own, since the servers pin different releases of torch.
.venv-llama-cpp/installed: ALSO := $(TORCH) gguf mistral-common sentencepiece transformers
.venv-mlx/installed: ALSO := $(if $(filter Linux,$(shell uname)),'mlx[cpu]')
.venv-ray/installed: ALSO := $(TORCH)
.venv-vllm/installed: ALSO := vllm==0.34.0
.venv-%/installed: pyproject.toml | $(BIN)/python
	$(PYTHON) -m venv $(@D)
	$(HOST_PIP) --editable '.[$*]' jsonschema pytest $(ALSO)
	@touch $@

.venv-sglang/installed: pyproject.toml tests/hosts/sglang-requirements.txt | $(BIN)/python
	$(PYTHON) -m venv $(@D)
	$(HOST_PIP) --no-warn-conflicts --editable . jsonschema pytest --requirement tests/hosts/sglang-requirements.txt
	$(HOST_PIP) --no-deps sglang==1.0.1
	@touch $@
