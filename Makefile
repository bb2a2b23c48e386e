PYTHON ?= python3
NIGHTS ?= 1000
BIN := .venv/bin
PYTEST := $(BIN)/python -m pytest
# Without cached bytecode, each pytest process would rewrite the asserts of every test file and plugin again.
unexport PYTHONDONTWRITEBYTECODE
# The tests that end or signal processes, or that ask for the sandbox. The others run alike without Linux's extras.
PORTABLE_TESTS := tests/process tests/calls/test_sandbox.py tests/calls/test_timeouts.py tests/commands/test_doctor.py \
  tests/run/test_control.py tests/run/test_detach.py tests/run/test_locks.py tests/run/test_resume.py \
  tests/run/test_task_hooks.py

.PHONY: demo test test-long test-portable test-engines test-runners test-projects test-cluster lint bench soak docs pictures

demo: .venv/run-ready
	$(BIN)/vralphy demo

test: .venv/dev-ready
	$(PYTEST) -q -n 4 --dist loadgroup -m 'not long and not engines and not runners and not projects and not cluster'

test-long: .venv/dev-ready
	$(PYTEST) -q -n 4 --dist loadgroup -m 'long and not runners and not projects'

test-portable: .venv/dev-ready
	TEST_PORTABLE=1 $(PYTEST) -q -n 4 $(PORTABLE_TESTS)

test-engines: .venv/dev-ready .engines/ready
	tests/real/isolated $(PYTEST) -q -n 3 -m engines tests/real

test-runners: .venv/dev-ready .runners/ready
	$(PYTEST) -q -n 4 -m runners tests/gate

test-projects: .venv/dev-ready .runners/ready .projects/ready
	PATH="$(CURDIR)/.projects/bin:$(CURDIR)/.runners/node_modules/.bin:$$PATH" $(PYTEST) -q -n 3 -m projects tests/projects

test-cluster: .venv/dev-ready
	tests/real/isolated $(PYTEST) -q -n 3 -m cluster tests/cluster

lint: .venv/dev-ready
	$(BIN)/ruff check .
	$(BIN)/ruff format --check .
	$(BIN)/mypy
	$(BIN)/lint-imports

bench: .venv/dev-ready
	$(BIN)/python -m tests.bench

soak: .venv/dev-ready
	NIGHTS=$(NIGHTS) $(PYTEST) -q -n auto tests/run/test_random_nights.py

docs: .venv/dev-ready
	$(BIN)/python -m tests.reference > docs/reference/commands.md

pictures: .venv/dev-ready
	$(BIN)/python -m tests.pictures

.venv/run-ready: pyproject.toml
	$(PYTHON) -m venv .venv
	$(BIN)/python -m pip install -q -e .
	touch $@

.venv/dev-ready: .venv/run-ready
	$(BIN)/python -m pip install -q -e '.[dev]'
	touch $@

.runners/ready: tests/runners/package.json
	mkdir -p .runners
	cp tests/runners/package.json .runners/
	cd .runners && npm install --ignore-scripts --no-package-lock
	touch $@

# Without micromamba, the tests of an old and a new git are skipped.
.projects/ready: tests/projects/requirements.txt
	$(PYTHON) -m venv .projects
	.projects/bin/python -m pip install -q -r $<
	if command -v micromamba > /dev/null; then \
	  micromamba create -q -y -p $(CURDIR)/.projects/old-git -c conda-forge git=2.34.1 && \
	  micromamba create -q -y -p $(CURDIR)/.projects/new-git -c conda-forge 'git>=2.54'; fi
	touch $@

# The two install scripts put the native binaries in place; newer npm versions skip them.
# qwen needs Node 22, which Debian 12 lacks.
.engines/ready: tests/real/package.json
	mkdir -p .engines
	cp tests/real/package.json .engines/
	cd .engines && npm install --ignore-scripts --no-package-lock
	node .engines/node_modules/@anthropic-ai/claude-code/install.cjs
	node .engines/node_modules/opencode-ai/postinstall.mjs
	node -e 'process.exit(+(parseInt(process.versions.node) < 22))' || \
	  micromamba create -q -y -p $(CURDIR)/.engines/node -c conda-forge nodejs=22
	touch $@
