# `make test` and `make bench` install what they need under the repository's .cache/.
ROOT := $(abspath ../..)
VENV := $(ROOT)/.cache/clients-python
SOURCES := . $(ROOT)/examples $(ROOT)/test

.PHONY: test lint bench daemon

test: lint daemon
	$(VENV)/bin/pytest -q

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
