"""Sampling by time, and timestamp repair."""

from itertools import pairwise

import av
import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st

from shiftwatch.video.sampling import FrameSampler
from shiftwatch.video.timestamps import LiveTimestampNormalizer, TimestampNormalizer


@pytest.mark.parametrize("rate_hz", [2, 5, 10, 12.5, 15, 25, 29.97, 60])
def test_frames_are_sampled_by_time(rate_hz):
    sampler, image = FrameSampler(), av.VideoFrame(16, 16, "yuv420p")
    times_s = np.arange(20 * rate_hz) / rate_hz
    sampled = [item for item in times_s if sampler.sample_frame(image, item, item)]
    assert len(sampled) == pytest.approx(20 * min(rate_hz, 10), abs=1)


@given(st.lists(st.none() | st.floats(-1e6, 1e6), max_size=50))
def test_time_moves_forward_whatever_the_timestamps(timestamps_s):
    timestamps = TimestampNormalizer(max_step_s=5)
    times_s = [timestamps.normalize_timestamp(item and round(item, 3)) for item in timestamps_s]
    assert all(0 < later - earlier <= 5.001 for earlier, later in pairwise(times_s))


@pytest.mark.parametrize(("claimed_s", "stall_s"), [(0.04, 0), (0.25, 0), (0.1, 3)])
def test_a_false_frame_rate_is_corrected_and_a_stall_is_not_taken_for_one(claimed_s, stall_s):
    timestamps, times_s = LiveTimestampNormalizer(), []
    for index in range(250):
        timestamps.arrival_s = max(index / 10, 15 + stall_s) if index > 150 else index / 10
        times_s.append(timestamps.normalize_timestamp(index * claimed_s))
    assert np.diff(times_s[100:]) == pytest.approx(0.1, rel=0.06)
