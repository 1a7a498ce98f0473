"""When a live camera's packets are decoded."""

from itertools import accumulate
from types import SimpleNamespace

import pytest
from hypothesis import given
from hypothesis import strategies as st

from shiftwatch.video.backlog import MAX_BACKLOG_PACKETS, MAX_BACKLOG_S, schedule_packets
from shiftwatch.video.connection import CameraError


def run_schedule(arrivals_s, is_idle=False, full_indices=(), may_defer=True):
    """Returns each packet, which is its index, and the index of the arrival that released it."""
    consumer = SimpleNamespace(is_idle=is_idle, is_full=False, notify_waiter=lambda: None, index=0)

    def read_packets():
        for consumer.index in range(len(arrivals_s)):
            consumer.is_full = consumer.index in full_indices
            yield consumer.index
        raise CameraError

    clock, released = SimpleNamespace(get_uptime_s=iter(arrivals_s).__next__), []
    with pytest.raises(CameraError):
        for item in schedule_packets(read_packets(), clock, consumer, may_defer):
            released.append((item, consumer.index))
    return released


@given(
    st.lists(st.sampled_from([0, 0.02, 0.1, 0.2, 1]), max_size=80),
    st.booleans(),
    st.sets(st.integers(0, 80)),
)
def test_every_packet_is_released_in_order_and_in_time(intervals_s, is_idle, full_indices):
    arrivals_s = list(accumulate(intervals_s))
    released = run_schedule(arrivals_s, is_idle, full_indices)
    assert [item[:2] for item, _ in released] == list(enumerate(arrivals_s))
    for item, index in released:
        assert arrivals_s[max(index - 1, 0)] - item.arrival_s <= MAX_BACKLOG_S
        assert index in full_indices or not item.is_dropped


@pytest.mark.parametrize(
    ("interval_s", "is_idle", "may_defer", "expected"),
    [
        (0.1, True, True, [0, *[6] * 6, *[12] * 6]),
        (0.1, False, True, list(range(13))),
        (0.5, True, True, list(range(13))),
        (0.1, True, False, list(range(13))),
    ],
)
def test_only_an_idle_camera_is_decoded_in_bursts(interval_s, is_idle, may_defer, expected):
    released = run_schedule([index * interval_s for index in range(13)], is_idle, (), may_defer)
    assert [index for _, index in released] == expected


@pytest.mark.parametrize(("full_count", "expected"), [(14, []), (20, list(range(10, 26)))])
def test_a_short_overload_drops_nothing_and_a_long_one_drops_one_run(full_count, expected):
    released = run_schedule([index / 8 for index in range(40)], False, range(10, 10 + full_count))
    assert [item.packet for item, _ in released if item.is_dropped] == expected


def test_a_flood_of_packets_is_bounded():
    released = run_schedule([0] * 1000, full_indices=range(1000))
    assert max(index - item.packet for item, index in released) == MAX_BACKLOG_PACKETS
