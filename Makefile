# Each target makes the virtual environment that it needs, with the versions in constraints.txt.
PYTHON ?= python3
VENV = .venv

WANTED := $(shell cat .python-version)
CHECK_PYTHON = found=$$($(PYTHON) --version 2>&1); case "$$found" in "Python $(WANTED)."*) ;; *) \
	echo "dxgb needs Python $(WANTED), but '$(PYTHON) --version' says: $$found" >&2; \
	echo "Name the right one, as in: make $(MAKECMDGOALS) PYTHON=python$(WANTED)" >&2; exit 1;; esac

.PHONY: demo test lint benchmark install-check install-yarn test-yarn try-yarn constraints

demo: $(VENV)-demo/.has-demo
	$(VENV)-demo/bin/python examples/flights.py

test: $(VENV)/.has-test
	$(VENV)/bin/python -m pytest --numprocesses 2 --dist loadfile -m "not yarn" $(TESTS)

lint: $(VENV)/.has-test
	$(VENV)/bin/ruff check .
	$(VENV)/bin/ruff format --check .
	$(VENV)/bin/mypy
	$(VENV)/bin/lint-imports

benchmark: $(VENV)-bench/.has-bench
	$(VENV)-bench/bin/python -m benchmarks $(OPTIONS)

install-check:
	@$(CHECK_PYTHON)
	PYTHON=$(PYTHON) .ci/check-install

install-yarn: $(VENV)/.has-test
	.ci/install-yarn $(VENV)/bin/python

test-yarn: install-yarn
	$(VENV)/bin/python -m pytest -m yarn $(or $(TESTS),tests/yarn)

try-yarn: install-yarn
	$(VENV)/bin/python -m tests.yarn.minicluster

constraints:
	@$(CHECK_PYTHON)
	PYTHON=$(PYTHON) .ci/renew-constraints

# An environment that this rule made is made anew, so that no dropped package stays in it.
$(VENV)-demo/.has-demo $(VENV)/.has-test $(VENV)-bench/.has-bench: pyproject.toml constraints.txt .python-version
	@$(CHECK_PYTHON)
	test ! -e $@ || rm -r $(@D)
	$(PYTHON) -m venv $(@D)
	$(@D)/bin/python -m pip install --quiet --constraint constraints.txt --build-constraint constraints.txt \
		--editable ".[$(patsubst .has-%,%,$(@F))]"
	touch $@
