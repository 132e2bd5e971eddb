PYTHON ?= python3
BIN := .venv/bin
# The test libraries are installed without bytecode, to save time. Each module gets its own on first use.
unexport PYTHONDONTWRITEBYTECODE

.PHONY: run test test-slow test-vllm lint bench docs accuracy fits models reports

run: .venv/run
	$(BIN)/perfmodel plan --trace mixed --search --out plan-report

test: .venv/dev
	$(BIN)/pytest -n 2 --dist loadfile --no-loadscope-reorder -m "not slow"

test-slow: .venv/dev
	$(BIN)/pytest -n 2 --dist loadfile -m slow

test-vllm: .venv/vllm/installed
	.venv/vllm/bin/pytest tests/vllm

lint: .venv/dev
	$(BIN)/ruff check
	$(BIN)/ruff format --check
	$(BIN)/mypy
	$(BIN)/lint-imports --no-cache

bench: .venv/run .venv/peer/installed .venv/release/unpacked .venv/vllm/installed
	$(BIN)/python benchmarks/peer.py --aisimulate .venv/peer/bin/aisimulate
	$(BIN)/python benchmarks/commands.py
	$(BIN)/python benchmarks/search.py
	$(BIN)/python benchmarks/demand.py
	$(BIN)/python benchmarks/replicas.py
	$(BIN)/python benchmarks/scaling.py
	$(BIN)/python benchmarks/features.py
	$(BIN)/python benchmarks/interrupts.py
	$(BIN)/python benchmarks/loading.py
	.venv/vllm/bin/python benchmarks/plugin.py

docs: .venv/run
	$(BIN)/python -m perfmodel.cli.reference > docs/options.md
	$(BIN)/python -m perfmodel.options.write_keywords

# The measured runs that the shipped overheads and error bars come from.
MEASURED ?= ../shared/data

accuracy: .venv/run
	$(BIN)/python -m perfmodel.validation.shipping $(MEASURED) vllm sglang trtllm
	$(BIN)/python -m perfmodel.report.ship_accuracy $(MEASURED) reports

fits: .venv/run
	$(BIN)/python -m perfmodel.latency.ship_fits

models: .venv/run
	for model in qwen2.5-72b-mha llama-3.1-70b llama-3.1-405b; do \
	  $(BIN)/perfmodel fit --model $$model --out models/$$model || exit; \
	done

reports: .venv/run
	$(BIN)/perfmodel plan --trace mixed --search --out reports/plan
	$(BIN)/perfmodel reproduce cascade --out reports/cascade
	$(BIN)/perfmodel reproduce llumnix --out reports/llumnix
	$(BIN)/python -m perfmodel.report.ship_agentic $(MEASURED) reports

$(BIN)/pip:
	@$(PYTHON) -c 'import sys; sys.exit(sys.version_info < (3, 11) and "perfmodel needs Python 3.11+. Try: make PYTHON=python3.12")'
	$(PYTHON) -m venv .venv

.venv/run: pyproject.toml | $(BIN)/pip
	$(BIN)/pip install --quiet --editable .
	touch $@

.venv/dev: pyproject.toml | $(BIN)/pip
	$(BIN)/pip install --quiet --no-compile --editable '.[dev]'
	touch $@ .venv/run

# The release that the benchmarks compare with. It runs on this environment's libraries.
.venv/release/unpacked: | $(BIN)/pip
	mkdir -p $(@D)
	git archive --output $(@D)/sources.tar 59a02fc perfmodel profiling
	tar -xf $(@D)/sources.tar -C $(@D)
	$(BIN)/python -m compileall -q $(@D)
	touch $@

# The peer pins its own libraries, so it gets an environment of its own.
.venv/peer/installed: | $(BIN)/pip
	$(PYTHON) -m venv .venv/peer
	.venv/peer/bin/pip install --quiet aisimulate==0.13.0.dev202610270000000085
	touch $@

# vLLM pins its own libraries too. perfmodel is installed beside it, so that one test can run both.
.venv/vllm/installed: pyproject.toml tests/vllm/requirements.txt tests/vllm/no-deps.txt | $(BIN)/pip
	$(PYTHON) -m venv .venv/vllm
	.venv/vllm/bin/pip install --quiet --no-compile --editable . --requirement tests/vllm/requirements.txt
	.venv/vllm/bin/pip install --quiet --no-compile --no-deps --requirement tests/vllm/no-deps.txt
	touch $@

# The whole loop on a real server: profile, fit, predict, measure.
.PHONY: bench-server
bench-server: .venv/dev .venv/llama/bin/llama-server
	$(BIN)/python benchmarks/server_loop.py

.venv/llama/bin/llama-server: | $(BIN)/pip
	@if command -v micromamba >/dev/null; then \
	  micromamba create --yes --quiet --prefix "$(CURDIR)/.venv/llama" -c conda-forge 'llama.cpp=*=cpu*'; \
	elif command -v llama-server >/dev/null; then \
	  echo "There is no micromamba, so the llama-server on PATH is used."; \
	else \
	  echo "llama-server is missing. Install micromamba, which fetches it, or put llama.cpp's on PATH." >&2; exit 1; \
	fi
