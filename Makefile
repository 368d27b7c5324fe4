PYTHON ?= python3
VENV ?= .venv
BIN := $(VENV)/bin
NODE_PACKAGES := $(foreach folder,typescript_client node_servers,tests/$(folder)/node_modules/.package-lock.json)
# These have no wheel for some systems, such as Alpine. Only rules and regular expressions in redaction need them.
OPTIONAL_WHEELS := cel-expr-python google-re2

.PHONY: run test test-dependencies test-quick test-installed fuzz lint bench conformance lock vendor

run: $(VENV)/.installed
	$(BIN)/toolcrib serve $(ARGS)

test: test-dependencies
	$(BIN)/pytest $(ARGS)

test-dependencies: $(VENV)/.installed-dev .venv-mcp-server/.installed $(if $(shell command -v npm),$(NODE_PACKAGES))

# Leaves out the tests that start a server, PostgreSQL, Redis or a browser.
test-quick: $(VENV)/.installed-dev
	$(BIN)/pytest -m "not slow" $(ARGS)

# Installs Toolcrib twice, so it needs a package index.
test-installed: $(VENV)/.installed-dev
	$(BIN)/pytest --dist=load tests/installed.py

fuzz: $(VENV)/.installed-dev .venv-fuzz/.installed
	$(BIN)/pytest --dist=load tests/openapi_fuzzing.py $(ARGS)

lint: $(VENV)/.installed-dev
	$(BIN)/ruff check .
	$(BIN)/ruff format --check .
	$(BIN)/mypy
	$(BIN)/lint-imports

bench: $(VENV)/.installed-dev
	$(BIN)/python -m benchmarks.calls $(ARGS)
	$(BIN)/python -m benchmarks.mixed $(ARGS)
	$(BIN)/python -m benchmarks.policy $(ARGS)
	$(BIN)/python -m benchmarks.mcp_gateway $(ARGS)
	$(BIN)/python -m benchmarks.oauth_tokens $(ARGS)
	$(BIN)/python -m benchmarks.code_mode
	$(BIN)/python -m benchmarks.packages
	$(BIN)/python -m benchmarks.strain
	$(BIN)/python -m benchmarks.catalog
	$(BIN)/python -m benchmarks.scale
	$(BIN)/python -m benchmarks.canaries

# Needs Node 22.
conformance: $(VENV)/.installed-dev
	$(BIN)/python -m tests.conformance

# Needs Node. Run it after changing frontend/.
vendor:
	cd frontend && npm ci --silent && node build.js

# Needs uv. Run it after changing the dependencies in pyproject.toml.
lock:
	uv pip compile -q --universal --python-version 3.11 --no-header --no-annotate pyproject.toml -o requirements.txt
	uv pip compile -q --universal --python-version 3.11 --no-header --no-annotate pyproject.toml --extra dev \
		-c requirements.txt -o requirements-dev.txt
	echo schemathesis | uv pip compile -q --universal --python-version 3.11 --no-header --no-annotate - -o requirements-fuzz.txt
	echo mcp-server-time | uv pip compile -q --universal --python-version 3.11 --no-header --no-annotate - -o requirements-mcp-server.txt

$(BIN)/python:
	@$(PYTHON) -c 'import sys; sys.exit(sys.version_info < (3, 11) and "Toolcrib needs Python 3.11 or newer. Name one: make PYTHON=python3.12")'
	$(PYTHON) -m venv $(VENV)

$(VENV)/.installed: requirements.txt pyproject.toml | $(BIN)/python
	grep -v $(OPTIONAL_WHEELS:%=-e ^%==) requirements.txt > $(VENV)/requirements.txt
	$(BIN)/python -m pip install -q -r $(VENV)/requirements.txt
	@for name in $(OPTIONAL_WHEELS); do \
		$(BIN)/python -m pip install -q --only-binary :all: -c requirements.txt $$name || \
		echo "Toolcrib will run without $$name. See 'Systems without the libraries' in docs/rules.md."; \
	done
	$(BIN)/python -m pip install -q --no-deps -e .
	@touch $@

# Most modules of these packages are never imported, so compiling them all is wasted time.
$(VENV)/.installed-dev: requirements-dev.txt $(VENV)/.installed
	$(BIN)/python -m pip install -q --no-compile -r requirements-dev.txt
	@touch $@

# Apart, because schemathesis needs an older jsonschema-rs than Toolcrib does.
.venv-fuzz/.installed: requirements-fuzz.txt
	$(PYTHON) -m venv .venv-fuzz
	.venv-fuzz/bin/python -m pip install -q --no-compile -r requirements-fuzz.txt
	@touch $@

# Apart, because a stdio server brings its own version of the MCP SDK.
.venv-mcp-server/.installed: requirements-mcp-server.txt
	$(PYTHON) -m venv .venv-mcp-server
	.venv-mcp-server/bin/python -m pip install -q -r requirements-mcp-server.txt
	@touch $@

tests/%/node_modules/.package-lock.json: tests/%/package-lock.json
	cd tests/$* && npm ci --silent --ignore-scripts
