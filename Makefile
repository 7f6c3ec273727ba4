PYTHON ?= python3
COMPILE = --no-compile
PROFILE = thorough
PYTEST = .venv/bin/python -m pytest --hypothesis-profile=$(PROFILE)
ON_ALL_CORES = --numprocesses auto --dist worksteal
TRACER_ENV := .venv-$(shell $(PYTHON) -c 'import sys; print(sys.implementation.cache_tag)')

# Python compiles what is imported, once. That is far less than pip would compile of the frameworks.
unexport PYTHONDONTWRITEBYTECODE

.PHONY: demo test test-all test-thorough test-frameworks test-heavy test-package test-tracer \
	lint manual bench

demo: .venv/demo.installed
	.venv/bin/python examples/flights.py

test: PROFILE = quick
test: .venv/dev.installed
	$(PYTEST) $(ON_ALL_CORES)

test-all: test test-thorough test-frameworks test-heavy test-package

# What `make test` cuts short or leaves out.
test-thorough: .venv/dev.installed
	$(PYTEST) $(ON_ALL_CORES) -m "(hypothesis or search or slow) and not heavy"

# A process for each, since JAX's threads don't survive the forks of PyTorch's loader.
test-frameworks: .venv/testing.installed
	$(PYTEST) tests/adapters/test_torch*.py docs/from-dataloader.md
	$(PYTEST) tests/adapters/test_accelerate.py tests/adapters/test_huggingface.py \
		tests/adapters/test_lightning.py docs/trainers.md
	$(PYTEST) tests/formats/hugging_face tests/files/test_hub.py
	$(PYTEST) tests/adapters/test_jax.py
	$(PYTEST) tests/tracing/rules/test_hugging_face.py tests/tracing/rules/test_token_encoders.py \
		tests/tracing/inspection/test_libraries.py tests/ops/batching/test_collate.py \
		tests/ops/calling/test_rekeying.py
	$(PYTEST) tests/data/test_framework_arrays.py tests/storage/test_lists.py
	$(PYTEST) tests/functions/audio/test_against_whisper.py
	KERAS_BACKEND=jax .venv/bin/python -m pytest docs/frameworks.md
	KERAS_BACKEND=jax $(PYTEST) tests/adapters/test_examples.py \
		$(patsubst %,docs/recipes/%.md,chat images pretraining speech time-series)
	KERAS_BACKEND=jax $(PYTEST) tests/adapters/test_keras.py
	KERAS_BACKEND=torch $(PYTEST) tests/adapters/test_keras.py
	KERAS_BACKEND=tensorflow $(PYTEST) tests/adapters/test_keras.py tests/adapters/test_tensorflow.py

# The comparisons with TensorFlow, and the tests on a Ray cluster.
test-heavy: .venv/testing.installed
	$(PYTEST) -m heavy
	KERAS_BACKEND=tensorflow $(PYTEST) -m heavy tests/adapters/test_keras.py

# The tests of all that reads bytecode or syntax, which change with each Python: set PYTHON.
test-tracer: $(TRACER_ENV)/pytest.installed
	$(TRACER_ENV)/bin/python -m pytest --hypothesis-profile=$(PROFILE) $(ON_ALL_CORES) \
		tests/tracing tests/loops tests/compiling tests/rewrite tests/ops/elementwise/test_map.py docs/tracing.md

test-package:
	.ci/package $(or $(WHEEL_PYTHON),$(PYTHON)) wheel
	.ci/package $(or $(GIT_PYTHON),$(PYTHON)) git

lint: .venv/dev.installed
	.venv/bin/ruff check .
	.venv/bin/ruff format --check .
	.venv/bin/mypy
	.venv/bin/lint-imports

manual: .venv/manual.installed
	.venv/bin/mkdocs build --strict

# The peers have an environment of their own. Start-up times mean nothing without bytecode.
bench: COMPILE = --compile
bench: .venv-bench/bench.installed
	.venv-bench/bin/python -m compileall -q src
	.venv-bench/bin/feedline compile >&2
	.venv-bench/bin/python -m benchmarks $(ONLY)

# FOLDER/EXTRA.installed: an environment in FOLDER has feedline with that extra.
%.installed: pyproject.toml
	test -x $(@D)/bin/pip || $(PYTHON) -m venv $(@D)
	$(@D)/bin/pip install --quiet $(COMPILE) --editable ".[$(*F)]"
	touch $@
