.PHONY: bench-hub trial-hub trial-faults

bench-hub: $(DEV)/installed
	PYTHONPATH=tests $(DEV)/python bench/hub.py

trial-hub: $(DEV)/installed
	SHIFTWATCH_FULL_TRIALS=1 $(DEV)/pytest -s tests/hub/test_replication.py -k twenty

trial-faults: $(DEV)/installed
	SHIFTWATCH_FULL_TRIALS=1 $(DEV)/pytest -s tests/daemon/test_fault_trial.py
