.PHONY: bench-review

bench-review: $(DEV)/installed
	PYTHONPATH=tests $(DEV)/python bench/review.py build/bench-review
