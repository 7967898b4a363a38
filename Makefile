PYTHON ?= python3
VENV ?= .venv

.PHONY: demo test

demo: $(VENV)/installed
	$(VENV)/bin/python examples/penguins.py

test: $(VENV)/installed
	$(VENV)/bin/python -m pytest -n 2

$(VENV)/installed: pyproject.toml
	$(PYTHON) -m venv $(VENV)
	$(VENV)/bin/python -m pip install --quiet --editable ".[test]"
	touch $@
