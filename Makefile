# Any Python 3 installs uv. uv then finds or downloads the version in .python-version.
PYTHON ?= python3
UV := $(CURDIR)/.tools/uv/bin/uv
LOCKS := make/locks
# The demo uses the device's install, which has no torch. The tests use every extra.
RUN := .venv/bin
DEV := .venv-dev/bin

# Without cached bytecode, each process that a test starts would compile its libraries again.
unexport PYTHONDONTWRITEBYTECODE

.PHONY: demo install test test-slow trials lint lock

demo: $(RUN)/installed
	$(RUN)/shiftwatch demo

install: | $(UV)
	$(UV) tool install --compile-bytecode --force --reinstall-package shiftwatch \
		--python $(file <.python-version) --constraints $(LOCKS)/runtime.txt .

test: $(DEV)/installed
	$(DEV)/pytest -n 2 --dist loadfile -m "not slow"

test-slow: $(DEV)/installed
	$(DEV)/pytest -n 2 --dist loadfile -m slow

trials: $(DEV)/installed
	SHIFTWATCH_FULL_TRIALS=1 $(DEV)/pytest -s tests/daemon/test_trials.py

lint: $(DEV)/installed
	$(DEV)/ruff check .
	$(DEV)/ruff format --check .
	$(DEV)/mypy
	$(DEV)/lint-imports

COMPILE = $(UV) pip compile --quiet --upgrade --universal --generate-hashes --no-header --no-annotate
lock: $(UV)
	$(COMPILE) --group bootstrap -o $(LOCKS)/uv.txt
	$(COMPILE) pyproject.toml --all-extras --group build -o $(LOCKS)/development.txt
	$(COMPILE) pyproject.toml --constraint $(LOCKS)/development.txt -o $(LOCKS)/runtime.txt
	$(COMPILE) --group build --constraint $(LOCKS)/development.txt -o $(LOCKS)/build.txt

$(UV): $(LOCKS)/uv.txt
	$(PYTHON) -m pip install --quiet --upgrade --root-user-action ignore --require-hashes \
		--target .tools/uv -r $<
	touch $@

$(RUN)/installed: $(LOCKS)/runtime.txt $(LOCKS)/build.txt
$(DEV)/installed: $(LOCKS)/development.txt
$(RUN)/installed $(DEV)/installed: pyproject.toml .python-version | $(UV)
	$(UV) venv --quiet --clear $(dir $(@D))
	$(UV) pip sync --quiet --python $(@D)/python --require-hashes $(filter $(LOCKS)/%,$^)
	$(UV) pip install --quiet --python $(@D)/python --no-deps --no-build-isolation --editable .
	touch $@

-include make/*.mk
