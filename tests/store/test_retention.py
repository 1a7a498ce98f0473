"""What retention deletes, in which order, and how queries report it."""

import logging
import os
import shutil
import time
from types import SimpleNamespace

import pytest
from sqlalchemy import text

from shiftwatch.config.schema import RetentionConfig
from shiftwatch.core.records import CoverageRecord
from shiftwatch.store import history, queries
from shiftwatch.store.check import find_database_problems
from shiftwatch.store.database import Database
from shiftwatch.store.gaps import query_gaps
from shiftwatch.store.retention import RetentionManager
from shiftwatch.store.search import EventFilter
from support import sinks
from support.clock import FakeClock
from support.command import run_shiftwatch, wait_until
from support.store_faults import start_writer
from support.store_fixtures import add_event

DAY_S = 86_400
MEGABYTE = 1_000_000


@pytest.fixture
def database(tmp_path):
    with Database(tmp_path, create=True) as database:
        yield database


def add_megabyte_event(database, **columns):
    with database.begin_transaction() as connection:
        history.add_running_time(connection, 1)
    return add_event(database, clip=os.urandom(MEGABYTE), frames=1, **columns)


def enforce_limits(database, **limits):
    retention = RetentionManager(database)
    while retention.enforce_size_limits(RetentionConfig(**limits)):
        pass


def list_clip_ids(database):
    return {path.stem for path in database.directory.glob("clips/*")}


def list_stored_events(database):
    with database.open_connection() as connection:
        return list(queries.find_events(connection, EventFilter()))


def test_quota_deletes_false_media_first_and_real_media_last(database, caplog):
    caplog.set_level(logging.INFO, "shiftwatch")
    pinned_id = add_megabyte_event(database, pinned=True, verdict="false")
    ongoing_id = add_megabyte_event(database, ongoing=True)
    real_id, older_id, newer_id, false_id = (
        add_megabyte_event(database, verdict=verdict) for verdict in ("real", None, None, "false")
    )
    expected_ids = [pinned_id, ongoing_id, real_id, newer_id, older_id, false_id]
    for quota_mb in (5.6, 4.6, 3.6, 2.6):
        enforce_limits(database, quota=int(quota_mb * MEGABYTE))
        deleted_id = expected_ids.pop()
        assert list_clip_ids(database) == set(expected_ids)
        assert deleted_id[:8] in caplog.messages[-1]
    stored_events = list_stored_events(database)
    assert len(stored_events) == 6
    assert {event.id for event in stored_events if event.frames or event.clip} == set(expected_ids)
    assert find_database_problems(database) == []


def test_quota_returns_space_to_the_file_system(tmp_path):
    with start_writer(tmp_path, clock := FakeClock(), quota="2 MB") as writer:
        event_ids = [sinks.add_event(writer, clock, 200_000) for _ in range(13)]
        wait_until(lambda: len(list(tmp_path.glob("clips/*"))) <= 4)
    assert {path.stem for path in tmp_path.glob("clips/*")} == set(event_ids[-4:])
    paths = [tmp_path / "events.db", *tmp_path.glob("clips/*")]
    assert sum(path.stat().st_size for path in paths) <= 2 * MEGABYTE


@pytest.mark.parametrize(("free_mb", "expected_clip_count"), [(500, 3), (998.5, 1)])
def test_min_free_deletes_media_only_if_it_is_reachable(
    database, monkeypatch, free_mb, expected_clip_count
):
    def get_disk_usage(_):
        freed_mb = 3 - len(list_clip_ids(database))
        return SimpleNamespace(total=10**11, free=int((free_mb + freed_mb) * MEGABYTE))

    for _ in range(3):
        add_megabyte_event(database)
    monkeypatch.setattr(shutil, "disk_usage", get_disk_usage)
    enforce_limits(database, min_free="1 GB")
    assert len(list_clip_ids(database)) == expected_clip_count
    assert len(list_stored_events(database)) == 3


def test_quota_exceeded_by_pinned_media_deletes_nothing_and_is_reported(database):
    event_ids = {add_megabyte_event(database, pinned=pinned) for pinned in (True, True, False)}
    with start_writer(database.directory, FakeClock(), quota="1.5 MB") as writer:
        assert "`quota`" in wait_until(lambda: writer.problem)
    assert list_clip_ids(database) == event_ids


def test_rows_alone_cannot_exceed_the_quota(database):
    real_id = add_event(database, at=0, frames=0, verdict="real")
    with database.begin_transaction() as connection:
        connection.exec_driver_sql(
            "WITH RECURSIVE n(i) AS (SELECT 1 UNION ALL SELECT i + 1 FROM n WHERE i < 2000) "
            "INSERT INTO events (id, site, camera, kind, label, reason, score, started_at, "
            "ended_at, ongoing, frames, running_s) SELECT hex(randomblob(18)), '', 'Porch', "
            "'anomaly', 'fast', hex(randomblob(100)), 1, i * 10, i * 10 + 4, 0, 0, i FROM n"
        )
    enforce_limits(database, quota="1 MB")
    assert RetentionManager(database).measure_used_bytes() <= MEGABYTE
    newest, *_, second_oldest, oldest = list_stored_events(database)
    assert (newest.started_at, oldest.id) == (20_000, real_id)
    with database.open_connection() as connection:
        [gap] = query_gaps(connection, EventFilter(), is_running=False)
    assert (gap.state, gap.started_at, gap.ended_at) == (
        "deleted",
        10,
        second_oldest.started_at - 6,
    )


def test_query_over_deleted_media_reports_it(database):
    event_id = add_megabyte_event(database, at=time.time() - 7200)
    add_megabyte_event(database)
    enforce_limits(database, quota="1.6 MB")
    command = ("events", "list", "--data", database.directory, "--since")
    assert "retention deleted the pictures and clips" in run_shiftwatch(*command, "3h").stderr
    with database.open_connection() as connection:
        assert query_gaps(connection, EventFilter(since=time.time() - 3600), False) == []
        assert queries.get_media_deletion_time(connection, event_id)


def test_query_over_expired_period_reports_deletion_instead_of_downtime(database):
    add_event(database, at=2000)
    with database.begin_transaction() as connection:
        history.register_cameras(connection, ["Porch"])
        span = CoverageRecord("Porch", "watching", None, 1000, 5000)
        history.save_coverage(connection, span, "boot", 0)
        history.add_running_time(connection, 31 * DAY_S)
    assert not RetentionManager(database).expire_events(RetentionConfig(), time.time())
    assert list_stored_events(database) == []
    with database.open_connection() as connection:
        gaps = query_gaps(connection, EventFilter(since=1500, until=6000), is_running=False)
    spans = sorted((gap.started_at, gap.ended_at, gap.state) for gap in gaps)
    assert spans == [(1500, 5000, "deleted"), (5000, 6000, "stopped")]
    listing = run_shiftwatch(
        "events", "list", "--data", database.directory, "--until", "1999-01-01"
    )
    assert "Porch: retention deleted unpinned events from" in listing.stderr


def test_wrong_date_alone_expires_nothing(tmp_path):
    with start_writer(tmp_path, clock := FakeClock()) as writer:
        old_id, pinned_id = sinks.add_event(writer, clock), sinks.add_event(writer, clock)
        pin = text("UPDATE events SET pinned = 1 WHERE id = :id").bindparams(id=pinned_id)
        writer.submit_operation(lambda connection: connection.execute(pin))
    clock = FakeClock(clock.boot_time + 3650 * DAY_S, "another boot")
    with start_writer(tmp_path, clock) as writer:

        def list_event_ids():
            return set(sinks.query_column(writer, "SELECT id FROM events"))

        writer.retention.expire_events(writer.config.retention, clock.get_unix_time())
        assert list_event_ids() == {old_id, pinned_id}
        clock.elapsed_s += 31 * DAY_S
        writer.submit_operation(lambda connection: history.add_running_time(connection, 31 * DAY_S))
        new_id = sinks.add_event(writer, clock)
        clock.elapsed_s += 3600
        wait_until(lambda: list_event_ids() == {pinned_id, new_id})
