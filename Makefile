PYTHON ?= python3
BIN := .venv/bin

.PHONY: demo test lint fixtures docs

demo: .venv/.installed
	$(BIN)/pipe examples/tour.pipe

# Compiled first, since confined children cannot write bytecode and each would compile it again.
test: .venv/.installed-dev fixtures
	$(BIN)/python -m compileall -q src
	PYTHONDONTWRITEBYTECODE= $(BIN)/pytest -q -n auto -m "not slow"

.PHONY: test-slow
test-slow: .venv/.installed-dev fixtures
	$(BIN)/python -m compileall -q src
	PYTHONDONTWRITEBYTECODE= $(BIN)/pytest -q -n auto -m slow

# The guard tests again, without root's power to pass every permission check.
GUARDS ?= tests/guards tests/children tests/gateway
.PHONY: test-unprivileged
test-unprivileged: .venv/.installed-dev fixtures
	$(BIN)/python -m compileall -q src
	tests/as_user.sh $(BIN)/pytest -q -n auto $(GUARDS)

# Real agents, builds and servers. Each script in tests/real/install fills one folder of .fixtures.
REAL ?= tests/real
REAL_INSTALLS := $(patsubst tests/real/install/%.sh,.fixtures/real/%/.installed,\
	$(wildcard tests/real/install/*.sh))
.PHONY: test-real
test-real: .venv/.installed-dev fixtures
	$(MAKE) --no-print-directory -j $(REAL_INSTALLS)
	$(BIN)/python -m compileall -q src
	tests/offline.sh $(BIN)/pytest -q -n auto --dist loadgroup $(REAL)

.fixtures/real/%/.installed: tests/real/install/%.sh | .fixtures/.installed
	rm -rf $(@D) && mkdir -p $(@D)
	PATH="$$PATH:$(CURDIR)/.fixtures/venv/bin" PYTHON="$(CURDIR)/$(BIN)/python" \
		bash $< "$(CURDIR)/$(@D)"
	chmod -R a+rX $(@D)
	@touch $@

# Quotas and replicas, on a real Valkey and a real nginx that the tests start on loopback.
TEAM ?= tests/team
.PHONY: test-team
test-team: .venv/.installed-dev fixtures .fixtures/team/.installed
	$(BIN)/python -m compileall -q src
	$(BIN)/pytest -q $(TEAM)

.fixtures/team/.installed: tests/team/install.sh
	CONDA="$(CONDA)" bash $< "$(CURDIR)/$(@D)"
	@touch $@

lint: .venv/.installed-dev
	$(BIN)/ruff check .
	$(BIN)/ruff format --check .
	$(BIN)/mypy
	$(BIN)/lint-imports

docs: .venv/.installed
	$(BIN)/python -c 'import pathlib, pipe_lang.stdlib.reference as reference; \
		pathlib.Path("docs/reference/builtins.md").write_text(reference.markdown(), "utf-8")'
	$(BIN)/python -c 'import pathlib, pipe_lang.stdlib.reference as reference; \
		pathlib.Path("docs/reference/keys.md").write_text(reference.profile_keys(), "utf-8")'
	$(BIN)/python -c 'import pathlib, pipe_lang.fragments.catalog as catalog; \
		pathlib.Path("docs/reference/fragments.md").write_text(catalog.markdown(), "utf-8")'
	$(BIN)/python -c 'import pathlib, pipe_lang.cli.help as help; \
		pathlib.Path("docs/reference/commands.md").write_text(help.markdown(), "utf-8")'
	$(BIN)/python -c 'import pathlib, pipe_lang.stdlib.indexing as indexing; \
		pathlib.Path("src/pipe_lang/stdlib/index.py").write_text(indexing.index_source(), "utf-8")'

$(BIN)/python:
	@$(PYTHON) -c 'import sys; sys.exit(sys.version_info < (3, 11) and \
		"Pipe needs Python 3.11 or newer: try make PYTHON=python3.11")'
	$(PYTHON) -m venv .venv

.venv/.installed: pyproject.toml | $(BIN)/python
	$(BIN)/python -m pip install --quiet --editable .
	@touch $@

.venv/.installed-dev: pyproject.toml | $(BIN)/python
	$(BIN)/python -m pip install --quiet --editable '.[dev]'
	@touch $@ .venv/.installed

# The real third-party MCP servers that the tests run.
fixtures: .fixtures/.installed

.fixtures/.installed: tests/fixtures.sh | $(BIN)/python
	PYTHON=$(BIN)/python sh tests/fixtures.sh
	@touch $@

# The official MCP suite. Its mock servers bind every interface, hence the network namespace.
.PHONY: conformance
conformance: .venv/.installed .fixtures/conformance/.installed
	unshare --map-root-user --net $(BIN)/python conformance/run.py $(ONLY)

.fixtures/conformance/.installed:
	mkdir -p $(@D)
	npm install --prefix $(@D) --no-package-lock --no-audit --no-fund --loglevel=error \
		node@22 @modelcontextprotocol/conformance@0.2.0-alpha.12
	@touch $@

# The cell's agent on the embedded model: no key, and a download on the first run.
.PHONY: agent test-models
agent: .venv/.installed-local
	$(BIN)/pipe examples/mcp_sandbox_agent.pipe agent local

# Real models: the embedded one, and an Ollama that the tests start on a port of their own.
CONDA ?= micromamba
OLLAMA ?= .fixtures/ollama/bin/ollama
test-models: .venv/.installed-dev .venv/.installed-local $(OLLAMA)
	OLLAMA="$(abspath $(OLLAMA))" $(BIN)/pytest -v -o faulthandler_timeout=0 tests/real_models

.fixtures/ollama/bin/ollama:
	@command -v $(CONDA) >/dev/null || { echo "No $(CONDA) to install Ollama with:" \
		"try CONDA=conda, or OLLAMA=/path/to/ollama" >&2; exit 1; }
	$(CONDA) create --yes --quiet --prefix "$(CURDIR)/.fixtures/ollama" \
		--override-channels --channel conda-forge 'ollama=0.24.*=cpu*'

.venv/.installed-local: pyproject.toml | $(BIN)/python
	@echo "Installing PyTorch and Transformers into .venv, which can take some minutes."
	$(BIN)/python -m pip install --quiet --editable '.[local]'
	@touch $@ .venv/.installed

# A wheel, an sdist and a git URL, each installed afresh on Python 3.11 and 3.13.
.PHONY: packaging
packaging: .venv/.installed-dev fixtures
	packaging/check.sh

# Measurements and long runs, which `make test` leaves out.
.PHONY: bench soak fuzz
bench: .venv/.installed-dev .fixtures/rivals/.installed .fixtures/real/builds/.installed \
		.fixtures/team/.installed
	$(BIN)/python bench/run.py $(ONLY)

.fixtures/rivals/.installed: bench/rivals.sh | $(BIN)/python
	PYTHON=$(BIN)/python sh bench/rivals.sh
	@touch $@

# ONLY=hub or ONLY=team chooses one of the two runs.
soak: .venv/.installed-dev $(if $(filter hub,$(ONLY)),,.fixtures/team/.installed)
	$(if $(filter team,$(ONLY)),,$(BIN)/python soak/run.py)
	$(if $(filter hub,$(ONLY)),,$(BIN)/python soak/team.py)

fuzz: .venv/.installed-fuzz
	$(BIN)/python fuzz/run.py $(ONLY)

.venv/.installed-fuzz: pyproject.toml | $(BIN)/python
	$(BIN)/python -m pip install --quiet --editable '.[fuzz]'
	@touch $@ .venv/.installed

# AgentDojo, replayed with no model. Its providers' SDKs are not needed for that.
.PHONY: dojo dojo-cost
dojo: .venv/.installed .fixtures/dojo/.installed
	$(BIN)/python dojo/run.py $(ONLY)

dojo-cost: .venv/.installed
	$(BIN)/python dojo/cost.py

.fixtures/dojo/.installed: | $(BIN)/python
	$(BIN)/python -m pip install --quiet --target $(@D) --no-deps agentdojo==0.1.35
	$(BIN)/python -m pip install --quiet --target $(@D) 'deepdiff>=9,<10' \
		'docstring-parser>=0.18,<1' 'email-validator>=2,<3' 'pyyaml>=6,<7' 'rich>=15,<16'
	@touch $@
