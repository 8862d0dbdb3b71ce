PYTHON ?= python3
NEWER_PYTHON ?= python3.12
OLDER_PYTHON ?= python3.9
VENV ?= .venv
BIN := $(VENV)/bin
READY := $(VENV)/.ready
# `make bench ONLY="soak overhead"` runs some of them.
ONLY ?= $(filter-out _%,$(basename $(notdir $(wildcard benchmarks/*.py))))
# How many pipelines `make test-kfp` runs at once.
RUNS ?= 4

.PHONY: demo docs install test test-cluster test-controllers test-docs test-kfp test-newest-jax test-oldest-jax test-packaging lint bench pins

demo: $(READY)
	$(BIN)/meshmark run llm-tiny

install: $(READY)

# The reference pages, from the descriptions in the code.
docs: $(READY)
	$(BIN)/python -m docs.generator

# Many tests wait for a program that they have started, so four keep two cores busy.
test: $(READY)
	$(BIN)/pytest -n 4 --dist loadfile --warm

# `make test-cluster TESTS=tests/cluster/test_images.py` runs some of them.
test-cluster: $(READY)
	tests/cluster/run $(abspath $(BIN))/pytest -m cluster $(TESTS)

# These two use the installation that KUBECONFIG and KF_PIPELINES_ENDPOINT name. See docs/testing.md.
test-kfp: $(READY)
	$(BIN)/pytest -n $(RUNS) --maxschedchunk 1 -m kfp tests/installation

test-controllers: $(READY)
	$(BIN)/pytest -n 2 --maxschedchunk 1 -m controllers tests/installation

# Installing from a wheel and from git, and whether the images' pins resolve. Both need a package index.
test-packaging: $(READY)
	$(BIN)/pytest -n 2 -rfEs -m optin tests/test_installing.py tests/images

# The manual's commands that train a model. `make test` runs the others.
test-docs: $(READY)
	$(BIN)/pytest -m optin tests/test_docs.py

# The trainer alone, with only what its images hold, and the observer.
test-newest-jax: $(READY)
	$(BIN)/uv venv --quiet --allow-existing --python $(NEWER_PYTHON) $(VENV)-newest
	$(BIN)/uv pip install --quiet --python $(VENV)-newest/bin/python --compile-bytecode -c constraints.txt \
	  jax optax orbax-checkpoint tokenizers gcsfs pytest pytest-timeout pytest-xdist hypothesis
	$(VENV)-newest/bin/pytest -n 2 --dist loadfile tests/trainer tests/observer/test_identity.py
	OBSERVED_PYTHON=$(abspath $(VENV))-newest/bin/python $(BIN)/pytest tests/observer/test_any_jax.py

test-oldest-jax: $(READY)
	$(BIN)/uv venv --quiet --allow-existing --python $(OLDER_PYTHON) $(VENV)-oldest
	$(BIN)/uv pip install --quiet --python $(VENV)-oldest/bin/python --compile-bytecode jax==0.4.26 jaxlib==0.4.26 'numpy<2'
	OBSERVED_PYTHON=$(abspath $(VENV))-oldest/bin/python $(BIN)/pytest tests/observer/test_any_jax.py

lint: $(READY)
	$(BIN)/ruff check .
	$(BIN)/ruff format --check .
	$(BIN)/mypy
	$(BIN)/lint-imports

bench: $(READY)
	@unmet=; for name in $(ONLY); do \
	  env -u PYTHONDONTWRITEBYTECODE $(BIN)/python -m benchmarks.$$name || unmet="$$unmet $$name"; \
	done; [ -z "$$unmet" ] || { echo "Missed or not measured:$$unmet"; exit 1; }

pins: | $(BIN)/uv
	$(BIN)/uv pip compile pyproject.toml --all-extras --universal --python-version 3.11 \
	  --no-header --no-annotate --quiet -o constraints.txt
	images/pin.sh

$(BIN)/uv:
	@$(PYTHON) -c 'import sys; sys.exit(sys.version_info < (3, 11))' || \
	  { echo 'meshmark needs Python 3.11 or later. Name one: make PYTHON=python3.12' >&2; exit 1; }
	$(PYTHON) -m venv $(VENV)
	$(BIN)/pip install --quiet -c constraints.txt uv

$(READY): pyproject.toml constraints.txt | $(BIN)/uv
	$(BIN)/uv pip install --quiet --python $(BIN)/python --compile-bytecode -c constraints.txt -e '.[dev]'
	env -u PYTHONDONTWRITEBYTECODE $(BIN)/python -m compileall -q meshmark pipelines components trainer
	touch $@
