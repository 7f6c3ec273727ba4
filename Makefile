PYTHON ?= python3

.PHONY: demo test test-all lint bench

demo: .venv/demo.installed
	.venv/bin/python examples/flights.py

test: .venv/dev.installed
	.venv/bin/python -m pytest

# Also the tests that compare with TensorFlow, and those on a Ray cluster.
test-all: test .venv/heavy.installed
	.venv/bin/python -m pytest -m heavy

lint: .venv/dev.installed
	.venv/bin/ruff check .
	.venv/bin/ruff format --check .
	.venv/bin/mypy
	.venv/bin/lint-imports

# The peers have an environment of their own. Start-up times mean nothing without bytecode.
bench: .venv-bench/bench.installed
	.venv-bench/bin/python -m compileall -q src
	.venv-bench/bin/python -m benchmarks $(ONLY)

# FOLDER/EXTRA.installed: an environment in FOLDER has feedline with that extra.
%.installed: pyproject.toml
	test -x $(@D)/bin/pip || $(PYTHON) -m venv $(@D)
	$(@D)/bin/pip install --quiet --compile --editable ".[$(*F)]"
	touch $@
