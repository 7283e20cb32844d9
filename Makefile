# `make test` and `make demo` set up all that they need, given python3 and make.

PYTHON ?= python3
VENV := .venv
BIN := $(CURDIR)/$(VENV)/bin
UV := "$(BIN)/python" -m uv

export PATH := $(CURDIR)/.tools/bin:$(BIN):$(PATH)
# Trust the system's certificates, as pip does, so that installs work behind a company's proxy.
export UV_SYSTEM_CERTS ?= 1
# The tests start many processes, and each would otherwise compile every module again.
unexport PYTHONDONTWRITEBYTECODE

.PHONY: test test-live lint docs format demo setup

# Tests spend much of their time waiting, so three processes keep two cores busy.
test: setup lint docs
	"$(BIN)/pytest" -n 3 --dist loadgroup --durations 15 $(PYTEST_ARGS)

# Spends up to 50 cents. One process, because the tests share that cap.
test-live: $(VENV)/.dev
	scripts/install-temporal
	"$(BIN)/pytest" tests/contract --live -v

lint: $(VENV)/.dev
	"$(BIN)/ruff" check .
	"$(BIN)/ruff" format --check .
	"$(BIN)/mypy"
	"$(BIN)/lint-imports"

# Builds the manual into site/, and fails on a broken link.
docs: $(VENV)/.dev
	"$(BIN)/python" scripts/gather-manual
	"$(BIN)/zensical" build --clean --strict

format: $(VENV)/.dev
	"$(BIN)/ruff" check --fix-only .
	"$(BIN)/ruff" format .

demo: $(VENV)/.demo
	scripts/install-temporal
	"$(BIN)/python" examples/demo.py

# Each script links a program that the tests need into .tools/bin, and does nothing if it is there.
setup: $(VENV)/.dev
	@for script in scripts/install-*; do \
		if [ -x "$$script" ]; then echo "$$script"; "$$script" || exit 1; fi; \
	done

$(VENV)/bin/uv:
	test -x $(VENV)/bin/python || $(PYTHON) -m venv $(VENV)
	test -x $(VENV)/bin/pip || "$(BIN)/python" -m ensurepip --default-pip
	"$(BIN)/python" -m pip install --quiet uv

$(VENV)/.demo: pyproject.toml | $(VENV)/bin/uv
	@echo "Installing Comitia with its memory extra, which brings PyTorch. The first time takes minutes."
	@test -n "$$UV_TORCH_BACKEND" || echo "On Linux that is about 6 GB, mostly CUDA. To leave CUDA out: make demo UV_TORCH_BACKEND=cpu"
	$(UV) pip install --quiet --python $(VENV) --editable ".[memory]" || { \
		test -z "$$UV_TORCH_BACKEND" || echo "If PyTorch's own index cannot be reached, run make demo without UV_TORCH_BACKEND."; \
		exit 1; }
	touch $@

$(VENV)/.dev: pyproject.toml | $(VENV)/bin/uv
	$(UV) pip install --quiet --python $(VENV) --editable ".[all]" --group dev
	touch $@
