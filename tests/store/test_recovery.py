"""Damaged and deleted databases: detection, salvage, and backup."""

import os
import random
import shutil
import sqlite3
import subprocess
import sys
from contextlib import closing, suppress
from pathlib import Path

import pytest
from sqlalchemy.exc import DBAPIError

from shiftwatch.config.schema import Config
from shiftwatch.core.commands import AppendClip, SaveEvent
from shiftwatch.core.records import EventRecord, FrameRecord
from shiftwatch.store import history, recovery, salvage
from shiftwatch.store.backup import create_backup
from shiftwatch.store.check import find_database_problems
from shiftwatch.store.database import Database
from shiftwatch.store.event_writes import save_event
from shiftwatch.store.gaps import query_gaps
from shiftwatch.store.page_reader import PageReader
from shiftwatch.store.schema import metadata
from shiftwatch.store.search import EventFilter
from shiftwatch.store.writer import StoreWriter
from support.clock import FakeClock
from support.command import list_events, run_shiftwatch, wait_until
from support.sinks import add_event, query_column
from support.store_faults import overwrite_root_page, start_writer

EVENT_COUNT = 450
"""More than two salvage steps, and enough for interior B-tree pages."""


@pytest.fixture(scope="module")
def template_directory(tmp_path_factory):
    directory = tmp_path_factory.mktemp("template")
    rng = random.Random(0)
    with Database(directory, create=True) as database, database.begin_transaction() as connection:
        history.register_cameras(connection, ["cam"])
        for index in range(EVENT_COUNT):
            event = EventRecord("cam", "anomaly", "fast", "why", index, index + 1, ongoing=False)
            jpeg = rng.randbytes(rng.choice([900, 5000, 9000]))
            frame = FrameRecord(0, index, 2, 0.1, 0.1, (0, 0, 1, 1), jpeg)
            save_event(connection, event, [frame], 1.7e9, {"site": "", "pinned": index % 15 == 0})
    return directory


@pytest.fixture
def directory(template_directory, tmp_path):
    return shutil.copytree(template_directory, tmp_path / "data")


def read_contents(directory):
    """Returns (pinned, JPEG) by event id, for the template's events."""
    query = (
        "SELECT id, pinned, jpeg FROM events LEFT JOIN frames ON event_id = id "
        "WHERE boot_id IS NULL"
    )
    with closing(sqlite3.connect(directory / "events.db")) as connection:
        return {event_id: values for event_id, *values in connection.execute(query)}


def wait_for_salvage(writer):
    """Returns the reasons of the `database` events."""
    wait_until(lambda: list(writer.database.directory.glob("corrupt-*.db")))
    wait_until(lambda: not list(writer.database.directory.glob("*.progress")))
    assert writer.wait_until_flushed(30)
    assert find_database_problems(writer.database) == []
    return query_column(writer, "SELECT reason FROM events WHERE label = 'database'")


@pytest.mark.parametrize("name", ["sqlite_master", "events_by_time", *metadata.tables])
def test_lost_root_page_loses_no_event_frame_or_pin(directory, name):
    expected_contents = read_contents(directory)
    overwrite_root_page(directory / "events.db", name)
    with start_writer(directory, clock := FakeClock()) as writer:
        [reason] = wait_for_salvage(writer)
        assert add_event(writer, clock) in query_column(writer, "SELECT event_id FROM frames")
    [quarantine_path] = directory.glob("corrupt-*.db")
    assert quarantine_path.name in reason
    assert read_contents(directory) == expected_contents


def test_halved_file_keeps_its_first_half_and_reports_the_loss(directory):
    expected_contents = read_contents(directory)
    path = directory / "events.db"
    os.truncate(path, path.stat().st_size // 2)
    remaining_bytes = path.read_bytes()
    assert "DAMAGED" in run_shiftwatch("check", "--data", directory, code=1).stdout
    with start_writer(directory, FakeClock()) as writer:
        wait_for_salvage(writer)
        with writer.database.open_connection() as connection:
            gaps = query_gaps(connection, EventFilter(since=1.7e9 + 400, until=1.7e9 + 450), True)
    assert "lost" in {gap.state for gap in gaps}
    contents = read_contents(directory)
    row_prefixes = {event_id: f"{event_id}camanomaly".encode() for event_id in expected_contents}
    assert contents.keys() == {key for key, row in row_prefixes.items() if row in remaining_bytes}
    intact_ids = [key for key in contents if contents[key] == expected_contents[key]]
    assert len(intact_ids) > 0.45 * EVENT_COUNT


def test_interrupted_salvage_resumes_and_is_backed_up(directory, tmp_path):
    expected_contents = read_contents(directory)
    overwrite_root_page(directory / "events.db", "coverage")
    recovery.replace_damaged_database(directory, lambda: None)
    [pending] = recovery.load_pending_salvages(directory)
    with Database(directory) as database:
        while (pending.phase_index, pending.position) != (1, salvage.ROWS_PER_STEP):
            pending.copy_next_batch(database)
    recovery.save_progress(pending)
    assert read_contents(directory) != expected_contents

    create_backup(directory, tmp_path / "backup")
    assert read_contents(tmp_path / "backup") == expected_contents
    for _ in range(2):
        with start_writer(directory, FakeClock()) as writer:
            assert len(wait_for_salvage(writer)) == 1
    assert read_contents(directory) == expected_contents


def test_crash_during_replacement_is_completed_at_start(directory, monkeypatch):
    expected_contents = read_contents(directory)
    overwrite_root_page(directory / "events.db", "coverage")
    with monkeypatch.context() as patch:
        patch.setattr(recovery, "complete_replacement", lambda _: None)
        quarantine_path = recovery.replace_damaged_database(directory, lambda: None)
    (directory / "events.db").rename(quarantine_path)
    with start_writer(directory, FakeClock()) as writer:
        assert len(wait_for_salvage(writer)) == 1
    assert read_contents(directory) == expected_contents


def test_damage_found_by_a_reader_is_repaired_while_a_clip_continues(directory):
    expected_contents = read_contents(directory)
    event = EventRecord("cam", "anomaly", "fast", "why", 1, 2)
    with start_writer(directory, FakeClock()) as writer, Database(directory) as reader:
        writer.submit_commands(SaveEvent(event), AppendClip(event.id, b"header "))
        assert writer.wait_until_flushed(30)
        # A separate process, because closing the file here would drop the writer's POSIX locks.
        code = (
            "from support.store_faults import *; overwrite_root_page(Path(sys.argv[1]), 'frames')"
        )
        command = [sys.executable, "-c", f"import sys; {code}", directory / "events.db"]
        subprocess.run(command, cwd=Path(__file__).parents[1], check=True)
        with suppress(DBAPIError), reader.open_connection() as connection:
            connection.exec_driver_sql("SELECT jpeg FROM frames").all()
        wait_for_salvage(writer)
        writer.submit_commands(AppendClip(event.id, b"fragment"))
        with reader.open_connection() as connection:
            assert (
                connection.exec_driver_sql("SELECT count(jpeg) FROM frames").scalar() == EVENT_COUNT
            )
    assert (directory / f"clips/{event.id}.mp4").read_bytes() == b"header fragment"
    assert read_contents(directory) == expected_contents


@pytest.mark.parametrize("is_running", [False, True])
def test_truncation_to_zero_bytes_is_logged_and_stored_as_an_event(directory, caplog, is_running):
    if not is_running:
        os.truncate(directory / "events.db", 0)
    with start_writer(directory, clock := FakeClock()) as writer:
        if is_running:
            add_event(writer, clock)
            os.truncate(directory / "events.db", 0)
        [reason] = wait_for_salvage(writer)
        assert (
            len(query_column(writer, "SELECT id FROM events WHERE boot_s AND frames")) == is_running
        )
    assert "the database was damaged" in reason
    assert reason in caplog.messages


def test_database_deleted_while_stopped_is_reported(tmp_path):
    with start_writer(tmp_path, clock := FakeClock()) as writer:
        add_event(writer, clock)
        assert query_column(writer, "SELECT label FROM events") == ["fast"]
    (tmp_path / "events.db").unlink()
    with start_writer(tmp_path, clock):
        pass
    [event] = list_events(tmp_path)
    assert "the database was deleted" in event["reason"]


@pytest.mark.parametrize("pattern", ["*", "events.db", "events.db-wal", None])
def test_files_deleted_while_running_are_written_again(directory, pattern):
    expected_contents = read_contents(directory)
    writer = StoreWriter(directory, Config(), clock := FakeClock())
    recoveries = []
    writer.recovery_listeners.append(lambda: recoveries.append(True))
    with writer.database.begin_transaction() as connection:  # leaves a change in the log
        connection.exec_driver_sql("UPDATE events SET verdict = 'real' WHERE rowid = 1")
    for path in list(directory.glob(pattern)) if pattern else [directory]:
        shutil.rmtree(path) if path.is_dir() else path.unlink()
    writer.start()
    event_id = add_event(writer, clock)
    assert writer.close(30)
    assert recoveries == [True]
    assert read_contents(directory) == expected_contents
    with Database(directory) as database, database.open_connection() as connection:
        query = "SELECT count(verdict), sum(id = ?), sum(label = 'database') FROM events"
        assert connection.exec_driver_sql(query, (event_id,)).one() == (1, 1, 1)


def test_backup_of_damaged_database_holds_its_readable_rows(directory, tmp_path):
    expected_contents = read_contents(directory)
    overwrite_root_page(directory / "events.db", "events")
    result = run_shiftwatch("backup", tmp_path / "backup", "--data", directory)
    assert "holds only its readable rows" in result.stderr
    assert read_contents(tmp_path / "backup") == expected_contents


def test_page_reader_matches_sqlite_with_deleted_rows_and_a_pending_log(tmp_path):
    rng = random.Random(1)
    with closing(sqlite3.connect(tmp_path / "live.db", isolation_level=None)) as connection:
        connection.executescript(
            "PRAGMA auto_vacuum = INCREMENTAL; PRAGMA journal_mode = WAL; PRAGMA synchronous = OFF;"
            "CREATE TABLE records (number, real, name, data, missing)"
        )
        for index in range(1500):
            number = rng.randrange(-(2 ** rng.randrange(63)), 2 ** rng.randrange(63))
            data = rng.randbytes(rng.choice([0, 50, rng.randrange(3900, 4200), 13_000]))
            values = (number, rng.random(), "é" * rng.randrange(70), data)
            connection.execute("INSERT INTO records VALUES (?, ?, ?, ?, NULL)", values)
            if index % 500 == 499:
                connection.execute("DELETE FROM records WHERE rowid % 400 < 100")
        expected_records = connection.execute("SELECT * FROM records").fetchall()
        for suffix in ("", "-wal"):
            shutil.copyfile(tmp_path / f"live.db{suffix}", tmp_path / f"copy.db{suffix}")
    with closing(PageReader(tmp_path / "copy.db")) as reader:
        page_numbers = range(1, reader.page_count + 1)
        records = [tuple(row) for number in page_numbers for row in reader.read_records(number)]
    assert sorted(records) == sorted(expected_records)
