"""The `backup`, `restore` and `check` commands."""

import json
import subprocess

from shiftwatch.core.commands import SaveEvent
from shiftwatch.core.records import EventRecord
from shiftwatch.store.backup import create_backup
from shiftwatch.store.database import Database
from support import sinks
from support.clock import FakeClock
from support.command import SHIFTWATCH, list_events, run_expecting_error, run_shiftwatch
from support.store_faults import mount_tmpfs, overwrite_root_page, start_writer
from support.store_fixtures import add_event


def test_backup_taken_while_writing_restores_completely(data, videos, tmp_path):
    run_shiftwatch("scan", videos / "runner.mp4", "--camera", "Square", "--data", data)
    [event] = list_events(data)
    with start_writer(data, clock := FakeClock()) as writer:
        writer.submit_commands(SaveEvent(EventRecord("cam", "offline", "offline", "why", 1, 2)))
        writer.wait_until_flushed(30)
        run_shiftwatch("backup", tmp_path / "backup", "--data", data)
        sinks.add_event(writer, clock)
    assert "already exists" in run_expecting_error("backup", tmp_path / "backup", "--data", data)
    (data / event["clip"]).unlink()
    assert "is missing" in run_shiftwatch("check", "--data", data, code=1).stdout

    run_shiftwatch("restore", tmp_path / "backup", "--data", data)
    run_shiftwatch("check", "--data", data)
    assert list_events(data, "--kind", "anomaly") == [event]
    assert len(list_events(data)) == 2
    assert len(list(data.glob("replaced-*.db"))) == len(list(data.glob("replaced-*.clips/*"))) == 1


def test_backup_on_read_only_media_is_listed_and_restored(tmp_path):
    with Database(tmp_path / "data", create=True) as database:
        event_id = add_event(database, clip=b"clip")
    create_backup(tmp_path / "data", tmp_path / "backup")
    media = tmp_path / "media"
    with mount_tmpfs(media, 8) as (_, prefix):
        subprocess.run([*prefix, "cp", "-r", tmp_path / "backup", media], check=True)
        subprocess.run([*prefix, "mount", "-o", "remount,bind,ro", media], check=True)
        command = [*prefix, *SHIFTWATCH]
        listing = [*command, "events", "list", "--format", "json", "--data", media / "backup"]
        assert [event["id"] for event in json.loads(subprocess.check_output(listing))] == [event_id]
        restore = [*command, "restore", media / "backup", "--data", tmp_path / "restored"]
        subprocess.run(restore, check=True)
    [event] = list_events(tmp_path / "restored")
    assert (tmp_path / "restored" / event["clip"]).read_bytes() == b"clip"


def test_damaged_backup_replaces_nothing(tmp_path):
    with Database(tmp_path / "data", create=True) as database:
        add_event(database)
    create_backup(database.directory, tmp_path / "backup")
    overwrite_root_page(tmp_path / "backup/events.db", "frames")
    inode = database.path.stat().st_ino
    message = run_expecting_error("restore", tmp_path / "backup", "--data", database.directory)
    assert "nothing was restored" in message
    assert database.path.stat().st_ino == inode


def test_check_detects_truncated_baseline(data):
    with Database(data) as database, database.begin_transaction() as connection:
        connection.exec_driver_sql("UPDATE baselines SET data = substr(data, 1, length(data) / 2)")
    assert "baseline of 'Square'" in run_shiftwatch("check", "--data", data, code=1).stdout
