# `make test` and `make bench` install what they need under the repository's .cache/.
ROOT := $(abspath ../..)
VENV := $(ROOT)/.cache/clients-python
OLDEST := $(shell sed -n 's/.*"deepagents>=\([0-9.]*\).*/\1/p' pyproject.toml)
OLDEST_DIR := $(ROOT)/.cache/deepagents-$(OLDEST)
SOURCES := . $(ROOT)/examples $(ROOT)/test

.PHONY: test test-oldest lint bench daemon

test: lint daemon test-oldest
	$(VENV)/bin/pytest -q

# The tests that run an agent, with the oldest deepagents that the package allows.
test-oldest: $(OLDEST_DIR) daemon
	PYTHONPATH=$(OLDEST_DIR) $(VENV)/bin/pytest -q \
		-k 'test_agent or test_forks or test_permissions or test_text or files_by_thread or branches'

lint: $(VENV)/installed
	$(VENV)/bin/ruff check --config pyproject.toml $(SOURCES)
	$(VENV)/bin/ruff format --config pyproject.toml --check $(SOURCES)
	$(VENV)/bin/mypy src hatch_build.py bench.py $(ROOT)/examples

bench: $(VENV)/installed daemon
	PYTHONPATH=src $(VENV)/bin/python bench.py

ifndef DEEPMOUNT_BIN
export DEEPMOUNT_BIN := $(ROOT)/deepmount
daemon:
	cd $(ROOT) && go build -o deepmount .
endif

$(VENV)/installed: requirements-dev.txt
	python3 -m venv $(VENV)
	$(VENV)/bin/pip install --quiet --disable-pip-version-check -r $<
	touch $@

$(OLDEST_DIR): | $(VENV)/installed
	$(VENV)/bin/pip install --quiet --disable-pip-version-check --no-deps --target $@ deepagents==$(OLDEST)
