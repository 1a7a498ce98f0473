"""Coverage spans and `offline` events, through a real store."""

import pytest

from shiftwatch.config.schema import Config
from shiftwatch.store import history
from shiftwatch.store.gaps import query_gaps
from shiftwatch.store.search import EventFilter
from shiftwatch.store.writer import StoreWriter
from shiftwatch.worker.coverage import CoverageRecorder
from support.clock import FakeClock
from support.command import list_events
from support.sinks import CollectingSink


def record_states(sink, clock, is_offline_at, end_s):
    recorder = CoverageRecorder("cam", sink, clock)
    for clock.elapsed_s in range(100, end_s):
        state = ("offline", "no answer") if is_offline_at(clock.elapsed_s) else ("watching", None)
        recorder.record_state(*state, clock.elapsed_s)
    return recorder


def test_every_outage_is_a_gap_and_a_long_one_is_an_event(tmp_path):
    clock = FakeClock(0.0)
    writer = StoreWriter(tmp_path, Config(), clock)
    writer.start()
    writer.submit_operation(lambda connection: history.register_cameras(connection, ["cam"]))
    recorder = record_states(writer, clock, lambda t: 200 <= t < 230 or 300 <= t < 400, 500)
    writer.submit_commands(*recorder.collect_commands(last=True))
    assert writer.wait_until_flushed(30)
    with writer.database.open_connection() as connection:
        gaps = query_gaps(connection, EventFilter(since=50, until=600), False)
    writer.close(30)
    assert [(gap.started_at, gap.ended_at, gap.state) for gap in gaps] == [
        (50, 100, "stopped"),
        (200, 230, "offline"),
        (300, 400, "offline"),
        (499, 600, "stopped"),
    ]
    [event] = list_events(tmp_path)
    assert (event["kind"], event["ongoing"]) == ("offline", False)
    assert "no answer" in event["reason"]
    assert (event["started_at"][14:19], event["ended_at"][14:19]) == ("05:00", "06:40")


@pytest.mark.parametrize(("down_s", "up_s"), [(45, 3), (5, 1), (45, 35), (70, 3), (20, 100)])
def test_flapping_camera_raises_one_event_until_it_is_stable(down_s, up_s):
    events = CollectingSink()
    record_states(events, FakeClock(), lambda t: t < 2000 and t % (down_s + up_s) < down_s, 2200)
    [event] = events.values()
    assert event.started_s < 500
    assert (event.ongoing, event.ended_s) == (False, pytest.approx(2000, abs=up_s))


def test_rare_short_outages_raise_no_event():
    events = CollectingSink()
    record_states(events, FakeClock(), lambda t: t % 900 < 40, 10_000)
    assert not events
