PYTHON ?= python3
BIN := .venv/bin
# More workers than cores, because many tests wait. With .pyc files, each worker starts sooner.
PYTEST := PYTHONDONTWRITEBYTECODE= $(BIN)/pytest -q -n 5 --dist worksteal
NPM_SERVERS := @modelcontextprotocol/server-everything@2026.8.31 \
	@modelcontextprotocol/server-filesystem@2026.8.31 firecrawl-mcp@3.22.4 \
	@meshy-ai/meshy-mcp-server@0.5.2 tavily-mcp@0.2.22
NPM_AGENTS := @anthropic-ai/claude-code@2.1.358 @openai/codex@0.177.4
NPM_INSTALL := npm install --no-audit --no-fund --ignore-scripts --loglevel error

.PHONY: demo demo-agent test test-all test-kubernetes lint chaos power-cuts bench
.PHONY: npm-servers real-agents units

# Exit code 3 says that a call was refused, which is what the demo is there to show.
demo: .venv/.installed
	@$(BIN)/run-job jobs/demo.yaml --log-format console; test $$? -eq 3

demo-agent: .venv/.installed
	@$(BIN)/run-job jobs/demo-agent.yaml --log-format console; test $$? -eq 3

test: .venv/.dev
	$(PYTEST) -m 'not slow' $(ARGS)

test-all: test
	$(PYTEST) -m slow $(ARGS)

test-kubernetes: .venv/.dev .cache/kubernetes/bin/kube-apiserver
	KUBERNETES_PROGRAMS=$(CURDIR)/.cache/kubernetes/bin $(BIN)/pytest -q tests/deploy/test_kubernetes.py

lint: .venv/.dev
	$(BIN)/ruff check .
	$(BIN)/ruff format --check .
	$(BIN)/mypy --strict cron_runner
	$(BIN)/lint-imports

chaos: .venv/.dev
	$(BIN)/python -m tests.chaos $(ARGS)

power-cuts: .venv/.dev
	$(BIN)/python -m tests.power --guest .cache/guest $(ARGS)

bench: .venv/.dev $(patsubst %,.cache/%/.installed,openai-agents pydantic-ai mcp-proxy litellm)
	$(BIN)/python -m tests.benchmarks $(ARGS)

npm-servers:
	$(NPM_INSTALL) --prefix .cache/npm $(NPM_SERVERS)

real-agents: .cache/openai-agents/.installed
	$(NPM_INSTALL) --prefix .cache/agents $(NPM_AGENTS)

units: .venv/.dev
	$(BIN)/python -m tests.rig.ready_made

$(BIN)/python:
	$(PYTHON) -m venv .venv

.venv/.installed: pyproject.toml | $(BIN)/python
	$(BIN)/pip install -q -e .
	@touch $@

.venv/.dev: pyproject.toml | $(BIN)/python
	$(BIN)/pip install -q -e '.[dev]'
	@touch $@ .venv/.installed

.cache/kubernetes/bin/kube-apiserver:
	micromamba create -y -q -p $(CURDIR)/.cache/kubernetes -c conda-forge \
		kubernetes-server kubernetes-client etcd

.cache/openai-agents/.installed: PEER := openai-agents==0.30.0
.cache/pydantic-ai/.installed: PEER := 'pydantic-ai-slim[openai,mcp]'
.cache/mcp-proxy/.installed: PEER := mcp-proxy
.cache/litellm/.installed: PEER := 'litellm[proxy]'
.cache/%/.installed:
	$(PYTHON) -m venv $(@D)
	$(@D)/bin/pip install -q $(PEER)
	@touch $@
