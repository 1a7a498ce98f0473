"""Quantiles from logarithmic histograms."""

import pytest
from hypothesis import given
from hypothesis import strategies as st

from shiftwatch.cues.histogram import LogHistograms


@given(st.lists(st.floats(0.05, 30), min_size=1, max_size=40), st.integers(1, 40))
def test_a_histogram_finds_the_nth_highest_value(values, rank):
    histogram, rank = LogHistograms(1, bin_count=200), min(rank, len(values))
    for value in values:
        histogram.add_values([value], 1)
    assert histogram.find_level_exceeded_by(rank - 0.5)[0] == pytest.approx(
        sorted(values)[-rank], rel=0.04
    )
