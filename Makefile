# Each target sets up .venv first. On Windows, use the plain commands in the README.
PYTHON ?= python3
BIN = .venv/bin

.PHONY: demo test test-gpu lint notebook

demo: .venv/installed
	$(BIN)/lm train gru --tokens char --minutes 0.5 -o demo.safetensors --force
	$(BIN)/lm sample demo.safetensors --prefix "The " --length 400 --temperature 0.7 --seed 1

test: .venv/installed
	$(BIN)/python -m pytest -q -n auto

test-gpu: .venv/installed
	$(BIN)/python -m pytest -q --device cuda

lint: .venv/installed
	$(BIN)/ruff check .
	$(BIN)/ruff format --check .
	$(BIN)/mypy

notebook: .venv/installed
	$(BIN)/python -m pip install -q jupytext
	$(BIN)/jupytext --to ipynb --update docs/tutorial.md

.venv/installed: pyproject.toml .hatch_hook.py
	$(PYTHON) -m venv .venv
	$(BIN)/python -m pip install -q -e ".[dev]"
	touch $@
