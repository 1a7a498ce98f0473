"""Prefetching on another thread."""

from contextlib import closing

import pytest

from shiftwatch.core.prefetch import prefetch_items


def test_prefetch_keeps_order_propagates_errors_and_stops():
    assert list(prefetch_items(range(50))) == list(range(50))
    with pytest.raises(ZeroDivisionError):
        list(prefetch_items(1 / index for index in range(9, -1, -1)))
    source = iter(range(1000))
    with closing(prefetch_items(source)) as items:
        next(items)
    assert next(source) <= 20
