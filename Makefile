# Each target makes the virtual environment that it needs.
PYTHON ?= python3
VENV ?= .venv

.PHONY: demo test lint benchmark install-check

demo: $(VENV)-demo/.has-demo
	$(VENV)-demo/bin/python examples/flights.py

test: $(VENV)/.has-test
	$(VENV)/bin/python -m pytest --numprocesses 2 --dist loadfile $(TESTS)

lint: $(VENV)/.has-test
	$(VENV)/bin/ruff check .
	$(VENV)/bin/ruff format --check .
	$(VENV)/bin/mypy
	$(VENV)/bin/lint-imports

benchmark: $(VENV)-bench/.has-bench
	$(VENV)-bench/bin/python -m benchmarks $(OPTIONS)

install-check:
	PYTHON=$(PYTHON) .ci/check-install

$(VENV)-demo/.has-demo $(VENV)/.has-test $(VENV)-bench/.has-bench: pyproject.toml
	$(PYTHON) -m venv $(@D)
	$(@D)/bin/python -m pip install --quiet --editable ".[$(patsubst .has-%,%,$(@F))]"
	touch $@
