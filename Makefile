PYTHON ?= python3
VENV ?= .venv

.PHONY: demo test notebooks docs

demo: $(VENV)/with-test
	$(VENV)/bin/python examples/penguins.py

test: $(VENV)/with-test
	$(VENV)/bin/python -m pytest -n 2

notebooks: $(VENV)/with-notebooks
	$(VENV)/bin/jupyter lab notebooks

docs: $(VENV)/with-docs
	$(VENV)/bin/sphinx-build --quiet --fail-on-warning -c docs . build/manual
	@echo "Open build/manual/docs/index.html"

# Installs the package with one of its extras.
$(VENV)/with-%: pyproject.toml
	$(PYTHON) -m venv $(VENV)
	$(VENV)/bin/python -m pip install --quiet --editable ".[$*]"
	touch $@
