.PHONY: bench

# Needs the public footage in $SHIFTWATCH_FOOTAGE, `motion`, and an idle machine.
bench: $(DEV)/installed
	PYTHONPATH=tests $(DEV)/python bench/speed.py "$$SHIFTWATCH_FOOTAGE"
