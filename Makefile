PYTHON ?= python3
# More workers than cores, because most tests wait on sockets.
WORKERS ?= 6
BIN := .venv/bin

# These start many nodes, or RabbitMQ or a browser, and take most of the suite's time.
SLOW := $(addprefix tests/e2e/,cli compatibility federation manage routes) tests/simulation/test_planted_bugs.py

.PHONY: test test-slow demo bench lint format clean

test: WHICH := $(addprefix --ignore=,$(SLOW))
test-slow: WHICH := $(SLOW)

# With PYTHONDONTWRITEBYTECODE set, each of some thousand nodes would compile the source for itself.
test test-slow: .venv/has-test .venv/has-rhea
	$(BIN)/python -m compileall -q meshbroker
	$(BIN)/python -m pytest -n $(WORKERS) $(WHICH) $(ARGS)

demo: .venv/has-demo
	$(BIN)/python examples/eu-us-mesh/demo.py

# The editable install is plain Python, so the nodes and the load run from a compiled one beside it.
bench: .venv/has-test
	$(PYTHON) -m venv build/bench
	build/bench/bin/python -m pip install --quiet --disable-pip-version-check '.[postgres]'
	$(BIN)/python -m benchmarks.compare build/bench/bin/meshbroker $(ARGS)

# mypy needs the optional packages, which come with the test tools.
lint: .venv/has-lint .venv/has-test
	$(BIN)/ruff check .
	$(BIN)/ruff format --check .
	$(BIN)/mypy --strict meshbroker
	$(BIN)/lint-imports

format: .venv/has-lint
	$(BIN)/ruff check --fix-only .
	$(BIN)/ruff format .

clean:
	rm -rf .venv build dist *.egg-info .hypothesis .import_linter_cache .mypy_cache .pytest_cache .ruff_cache

$(BIN)/pip:
	@$(PYTHON) -c 'import sys; sys.version_info >= (3, 11) or sys.exit("meshbroker needs Python 3.11 or newer; try make PYTHON=python3.11")'
	$(PYTHON) -m venv .venv

# One stamp for each extra in pyproject.toml, so that the demo does not wait for the test tools.
.venv/has-%: pyproject.toml setup.py | $(BIN)/pip
	$(BIN)/python -m pip install --quiet --disable-pip-version-check --editable '.[$*]'
	@touch $@

# The JavaScript client of AMQP 1.0. Without npm, its tests are skipped.
.venv/has-rhea: | $(BIN)/pip
	if command -v npm >/dev/null; then \
		npm install --prefix .venv --no-save --no-package-lock --no-audit --no-fund --ignore-scripts 'rhea@^3.0.4' && touch $@; \
	fi

# Each install writes to the same environment.
.NOTPARALLEL:
