"""The store writer: clock steps, clips, crashes and a write lock held by another client."""

import pytest

from shiftwatch.config.schema import Config
from shiftwatch.core.commands import AppendClip, SaveEvent
from shiftwatch.core.records import EventRecord, FrameRecord
from shiftwatch.store import writer as writer_module
from shiftwatch.store.writer import StoreWriter
from support.clock import FakeClock
from support.command import wait_until
from support.sinks import add_event, query_column
from support.store_faults import hold_write_lock, start_writer


def submit_ongoing_event(writer):
    event = EventRecord("cam", "anomaly", "fast", "reason", 100, 102)
    writer.submit_commands(SaveEvent(event, (FrameRecord(0, 101, 2, 0, 0, (0, 0, 1, 1), b"jpeg"),)))
    writer.submit_commands(AppendClip(event.id, b"first "))
    writer.submit_commands(AppendClip(event.id, b"second"))
    return event.id


def test_clock_step_corrects_only_current_boot(tmp_path):
    with start_writer(tmp_path, clock := FakeClock(5000.0, "earlier")) as writer:
        add_event(writer, clock)
    with start_writer(tmp_path, clock := FakeClock(0.0)) as writer:
        add_event(writer, clock)
        clock.boot_time = 1e9
        query = "SELECT ended_at FROM events ORDER BY 1"
        wait_until(lambda: query_column(writer, query) == [5102, 1e9 + 102])
    clock.boot_time = 2e9  # a second step, while no daemon runs
    with start_writer(tmp_path, clock) as writer:
        writer.wait_until_flushed(30)
        assert query_column(writer, "SELECT taken_at FROM frames ORDER BY 1") == [5101, 2e9 + 101]


def test_unwritable_clip_does_not_block_events(tmp_path):
    with start_writer(tmp_path, clock := FakeClock()) as writer:
        (tmp_path / "clips").rmdir()
        (tmp_path / "clips").touch()
        for _ in range(2):
            add_event(writer, clock)
        assert query_column(writer, "SELECT clip FROM events") == [None, None]


def test_start_closes_interrupted_event_and_truncates_its_clip(tmp_path):
    with start_writer(tmp_path, clock := FakeClock()) as writer:
        clip_path = tmp_path / f"clips/{add_event(writer, clock, ongoing=True)}.mp4"
    with clip_path.open("ab") as file:
        file.write(b"partial fragment")
    with start_writer(tmp_path, clock) as writer:
        assert query_column(writer, "SELECT ongoing FROM events") == [False]
    assert clip_path.stat().st_size == 1000


def test_held_lock_is_reported_and_writes_commit_once_after_it(tmp_path, monkeypatch):
    monkeypatch.setattr(writer_module, "BLOCKED_AFTER_S", 0.5)
    with start_writer(tmp_path, FakeClock()) as writer:
        with hold_write_lock(writer.database.path):
            event_id = submit_ongoing_event(writer)
            wait_until(lambda: writer.is_blocked and "locked" in str(writer.problem))
            wait_until(lambda: len(list(tmp_path.glob("spool/*.pickle"))) == 3)
        wait_until(lambda: not writer.is_blocked and not writer.problem)
    assert (tmp_path / f"clips/{event_id}.mp4").read_bytes() == b"first second"
    assert not list(tmp_path.glob("spool/*"))


def test_writes_blocked_at_shutdown_are_replayed_after_a_reboot(tmp_path):
    writer = StoreWriter(tmp_path, Config(), FakeClock(5000.0, "earlier"))
    writer.start()
    with hold_write_lock(writer.database.path):
        event_id = submit_ongoing_event(writer)
        assert writer.close(0.1)
    (tmp_path / "spool/000000000000.pickle").write_bytes(b"not a pickle")

    writer = StoreWriter(tmp_path, Config(), FakeClock())
    hook_calls = []
    writer.hooks.append(lambda _, *arguments: hook_calls.append(arguments))
    writer.start()
    assert writer.wait_until_flushed(30)
    query = "SELECT json_array(started_at, boot_id, frames, ongoing) FROM events"
    assert query_column(writer, query) == ['[5100.0,"earlier",1,0]']
    assert writer.close(30)
    assert hook_calls == [(event_id, "began")]
    assert (tmp_path / f"clips/{event_id}.mp4").read_bytes() == b"first second"


@pytest.mark.parametrize("is_spool_writable", [True, False])
def test_close_reports_whether_writes_were_lost(tmp_path, is_spool_writable):
    writer = StoreWriter(tmp_path, Config(), FakeClock())
    if not is_spool_writable:
        (tmp_path / "spool").touch()
    submit_ongoing_event(writer)
    assert writer.close(0) == is_spool_writable
