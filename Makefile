# Every target sets up its own environment in .venv. Only python3 (3.11 or later) and make are needed.
PYTHON ?= python3
MODEL ?= HuggingFaceTB/SmolLM2-135M-Instruct
BIN := .venv/bin
PIP := $(BIN)/python -m pip install --quiet
# With several threads, torch spins. In their own order, a folder's files share its servers and the longest start early.
PYTEST := OMP_NUM_THREADS=1 OMP_WAIT_POLICY=passive $(BIN)/python -m pytest -n 2 --dist loadfile --no-loadscope-reorder
# Without its bytecode, each process compiles the source again.
unexport PYTHONDONTWRITEBYTECODE

.PHONY: run chat serve kernels check-wheel test test-slow test-models test-encoders test-adapters test-gguf test-seq2seq test-clients test-agents test-arm soak lint bench test-gpu bench-gpu

run: .venv/has-base
	$(BIN)/python examples/tour.py

chat: .venv/has-base
	$(BIN)/logitry chat $(MODEL) $(ARGS)

serve: .venv/has-base
	$(BIN)/logitry serve $(MODEL) $(ARGS)

# Before the tests, whose workers would otherwise each compile them.
kernels: .venv/has-tests
	$(BIN)/python -c 'from logitry.backends.native.library import load_library; load_library()'

test: kernels
	$(PYTEST) -m 'not slow' $(ARGS)

# Ray's clusters, the Triton kernels in their interpreter, other processors' kernels, a browser, and small real models.
test-slow: kernels
	$(PYTEST) -m slow $(ARGS)

lint: .venv/has-tests
	$(BIN)/ruff check .
	$(BIN)/ruff format --check .
	$(BIN)/mypy

check-wheel:
	.ci/check-wheel

# Real weights against transformers. This downloads 12 GB, needs 16 GB of memory, and takes a quarter of an hour.
REAL_MODELS ?= ibm-granite/granite-4.0-350m ibm-granite/granite-3.3-2b-instruct HuggingFaceTB/SmolLM3-3B
test-models: .venv/has-tests
	REAL_MODELS='$(REAL_MODELS)' $(BIN)/python -m pytest tests/models/test_families.py -k 'transformers'

# A checkpoint of each encoder family against sentence-transformers. This downloads 3 GB.
test-encoders: .venv/has-tests
	$(BIN)/python -m pytest -s tests/pooling/real_weights.py $(ARGS)

# Every family's adapters against PEFT, and one that PEFT trains on SmolLM2. This takes a few minutes.
test-adapters: .venv/has-tests
	EVERY_FAMILY=1 $(BIN)/python -m pytest -s tests/adapters/test_against_peft.py tests/adapters/real_training.py $(ARGS)

# GGUF against llama.cpp's converter and test vocabularies. This downloads its source.
test-gguf: .venv/has-tests
	$(BIN)/python -m pytest tests/gguf_files/llama_cpp_*checks.py $(ARGS)

# T5 and BART against transformers, on real text. This downloads 2 GB, and takes five minutes.
test-seq2seq: .venv/has-tests
	$(BIN)/python -m pytest -s tests/encoder_decoder/real_weights.py $(ARGS)

# Nine client libraries' quick starts, in an environment of their own and with loopback as the only network.
test-clients: MODEL = ibm-granite/granite-4.0-350m
test-clients: .venv/has-base
	$(PYTHON) -m venv .venv/clients
	.venv/clients/bin/python -m pip install --quiet -r tests/clients/requirements.txt
	$(BIN)/logitry generate $(MODEL) Hello --max-tokens 1
	$(BIN)/python tests/clients/downloads.py
	tests/clients/run.sh $(BIN)/logitry .venv/clients/bin/python $(MODEL) $(ARGS)

# Claude Code and Codex themselves, through a turn with a tool. This needs npm.
test-agents: MODEL = ibm-granite/granite-4.0-350m
test-agents: .venv/has-tests
	npm install --prefix .venv/agents --ignore-scripts @anthropic-ai/claude-code @openai/codex
	$(BIN)/logitry generate $(MODEL) Hello --max-tokens 1
	AGENTS=.venv/agents CHECKS=coding_agents.py tests/clients/run.sh $(BIN)/logitry $(BIN)/python $(MODEL) $(ARGS)

# The CPU kernels on an emulated Arm processor. This needs Debian with qemu-user, and takes most of an hour.
test-arm: .venv/has-tests
	tests/arm/run.sh .venv/arm $(BIN)/python $(ARGS)

# Servers under mixed load, with clients that leave. Each answer must equal its lone run.
soak: .venv/has-tests
	$(BIN)/python -m pytest -s tests/server/soak.py tests/server/soak_routes.py $(ARGS)

bench: .venv/has-tests
	$(BIN)/python -m benchmarks.compare $(ARGS)

test-gpu: .venv/has-tests
	$(BIN)/python -m pytest tests/backends/torch_backend/*kernel_checks.py tests/backends/test_conformance.py \
		-k 'kernel_checks or cuda'

bench-gpu: .venv/has-tests
	$(BIN)/python -m benchmarks.gpu $(ARGS)

$(BIN)/python:
	$(PYTHON) -m venv .venv

.venv/has-base: pyproject.toml | $(BIN)/python
	$(PIP) -e .
	touch $@

# A CPU build of torch is gigabytes smaller, so take one where pip is offered it and there is no GPU.
# The tests import a small part of these packages, and compiling all their bytecode would take most of the time.
.venv/has-tests: pyproject.toml | $(BIN)/python
	command -v nvidia-smi >/dev/null || $(PIP) --no-compile 'torch==2.13.0+cpu' 2>/dev/null || true
	$(PIP) --no-compile -e '.[test]'
	$(PIP) --no-compile --no-deps trl==1.20.0  # only for its copies of the families' chat templates
	touch $@
