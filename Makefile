# Each target makes its own environment in .venv. `make train VARS="--vars.max_memory 2GiB"`
# passes variables on to project.yml.
PYTHON ?= python3
VENV ?= .venv
RUN = $(VENV)/bin/python -m

.PHONY: train test lint

train: $(VENV)/demo.installed
	$(RUN) spacy project run train . $(VARS)

test: $(VENV)/dev.installed
	$(RUN) pytest -q -n auto --maxprocesses 4

lint: $(VENV)/dev.installed
	$(RUN) ruff check .
	$(RUN) ruff format --check .
	$(RUN) mypy

$(VENV)/%.installed: setup.cfg
	test -x $(VENV)/bin/python || $(PYTHON) -m venv $(VENV)
	$(RUN) pip install --quiet --disable-pip-version-check --editable ".[$*]"
	touch $@
