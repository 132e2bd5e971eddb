PYTHON ?= python3
BIN := .venv/bin
# The test libraries are installed without bytecode, to save time. Each module gets its own on first use.
unexport PYTHONDONTWRITEBYTECODE

.PHONY: run test test-slow lint bench accuracy models reports

run: .venv/run
	$(BIN)/perfmodel plan --trace mixed --out plan-report

test: .venv/dev
	$(BIN)/pytest -n 2 --dist loadfile --no-loadscope-reorder -m "not slow"

test-slow: .venv/dev
	$(BIN)/pytest -m slow

lint: .venv/dev
	$(BIN)/ruff check
	$(BIN)/ruff format --check
	$(BIN)/mypy
	$(BIN)/lint-imports --no-cache

bench: .venv/run .venv/peer/installed
	$(BIN)/python benchmarks/peer.py --aisimulate .venv/peer/bin/aisimulate
	$(BIN)/python benchmarks/commands.py
	$(BIN)/python benchmarks/scaling.py
	$(BIN)/python benchmarks/features.py
	$(BIN)/python benchmarks/interrupts.py
	$(BIN)/python benchmarks/loading.py

# The measured runs that the shipped overheads and error bars come from.
MEASURED ?= ../shared/data/closed_loop.csv

accuracy: .venv/run
	$(BIN)/python -m perfmodel.analysis.validation.shipping $(MEASURED)
	$(BIN)/perfmodel validate $(MEASURED) --cross-validate --out reports/accuracy

models: .venv/run
	for model in qwen2.5-72b-mha llama-3.1-70b llama-3.1-405b; do \
	  $(BIN)/perfmodel fit --model $$model --out models/$$model || exit; \
	done

reports: .venv/run
	$(BIN)/perfmodel plan --trace mixed --out reports/plan
	$(BIN)/perfmodel reproduce cascade --out reports/cascade
	$(BIN)/perfmodel reproduce llumnix --out reports/llumnix

$(BIN)/pip:
	@$(PYTHON) -c 'import sys; sys.exit(sys.version_info < (3, 11) and "perfmodel needs Python 3.11+. Try: make PYTHON=python3.12")'
	$(PYTHON) -m venv .venv

.venv/run: pyproject.toml | $(BIN)/pip
	$(BIN)/pip install --quiet --editable .
	touch $@

.venv/dev: pyproject.toml | $(BIN)/pip
	$(BIN)/pip install --quiet --no-compile --editable '.[dev]'
	touch $@ .venv/run

# The peer pins its own libraries, so it gets an environment of its own.
.venv/peer/installed: | $(BIN)/pip
	$(PYTHON) -m venv .venv/peer
	.venv/peer/bin/pip install --quiet aisimulate==0.13.0.dev202610270000000085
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
