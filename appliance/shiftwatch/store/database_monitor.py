"""Detects damage to the daemon's database, or its deletion, and drives the recovery."""

import logging
import sqlite3
import threading
from collections.abc import Callable
from contextlib import closing, suppress
from pathlib import Path

from sqlalchemy import select
from sqlalchemy.exc import DBAPIError

from shiftwatch.core.data_directory import CLIPS_DIRECTORY, DATABASE_FILE, prepare_data_directory
from shiftwatch.store import recovery
from shiftwatch.store.database import CorruptDatabaseError, Database
from shiftwatch.store.schema import events, frames, metadata
from shiftwatch.store.sqlite_engine import (
    CHECK_REQUEST_FILE,
    connect_to_file,
    get_error_code,
    get_inode,
    is_corruption,
    is_empty_file,
)

log = logging.getLogger(__name__)

_MISSING_REASON = "the database was deleted, so a new one was created"
_UNLINKED_REASON = "the database was deleted while in use, and has been written again"


class _IntegrityCheck(threading.Thread):
    """Runs in the background, because it reads every page: minutes on an SD card."""

    def __init__(self, path: Path) -> None:
        super().__init__(name="integrity check", daemon=True)
        self.found_damage = False
        self._connection = connect_to_file(path)
        self.start()

    def run(self) -> None:
        with closing(self._connection):
            try:
                rows = self._connection.execute("PRAGMA integrity_check(1)").fetchall()
                self.found_damage = rows != [("ok",)]
            except sqlite3.Error as error:
                self.found_damage = is_corruption(error)

    def cancel(self) -> None:
        with suppress(sqlite3.ProgrammingError):  # it has finished
            self._connection.interrupt()
        self.join(1)


def _has_damaged_table(database: Database) -> bool:
    """Checks every table except `frames`, which holds nearly all of the pages."""
    try:
        with database.open_connection() as connection:
            return any(
                connection.exec_driver_sql(f"PRAGMA quick_check({table.name})").all() != [("ok",)]
                for table in metadata.sorted_tables
                if table is not frames
            )
    except DBAPIError as error:
        if is_corruption(error) or get_error_code(error) == sqlite3.SQLITE_ERROR:  # no such table
            return True
        raise database.translate_error(error) from None


class DatabaseMonitor:
    """Opens the database, recovering it if necessary. Use it from one thread at a time."""

    def __init__(self, data_directory: Path, heartbeat: Callable[[], None]) -> None:
        self.unreported_reasons: list[str] = []
        """One description per recovery. The writer removes each and stores it as an event."""
        self._directory = data_directory
        self._path = data_directory / DATABASE_FILE
        self._heartbeat = heartbeat
        self._is_damaged = False
        recovery.complete_replacement(data_directory)
        recovery.delete_abandoned_drafts(data_directory)
        self.database = self._open_database()
        self._attach_to_files()
        self._report_interrupted_recoveries()
        self._check: _IntegrityCheck | None = _IntegrityCheck(self._path)

    def report_damage(self) -> None:
        self._is_damaged = True

    def recover_if_necessary(self) -> bool:
        """Returns whether it replaced the database. If it raises, call it again later."""
        if self._get_inodes() != self._inodes:
            self._recover_deleted_files()
        elif self._is_damaged or is_empty_file(self._path) or self._poll_integrity_check():
            self._is_damaged = True
            self._replace_damaged_database()
        else:
            return False
        self.close()
        self._attach_to_files()
        self._is_damaged = False
        return True

    def continue_salvage(self) -> None:
        salvage = self.salvages[0]
        if not salvage.is_finished:
            salvage.copy_next_batch(self.database)
        recovery.save_progress(salvage)
        if salvage.is_finished:
            log.info("every readable row of %s has been salvaged", salvage.source_path.name)
            self.salvages.pop(0)

    def close(self) -> None:
        if self._check:
            self._check.cancel()
            self._check = None
        self._file_handle.close()
        self.database.close()

    def _open_database(self) -> Database:
        has_clips = any((self._directory / CLIPS_DIRECTORY).glob("*.mp4"))
        if not self._path.exists() and (has_clips or Path(f"{self._path}-wal").exists()):
            self._replace_damaged_database()
        with suppress(CorruptDatabaseError):
            database = Database(self._directory, create=True)
            if not _has_damaged_table(database):
                return database
            database.close()
        self._replace_damaged_database()
        return Database(self._directory)

    def _attach_to_files(self) -> None:
        """Keeps a connection open, so that the files stay readable if they are unlinked."""
        self._file_handle = connect_to_file(self._path)
        self._file_handle.execute("PRAGMA schema_version").fetchall()
        self._inodes = self._get_inodes()
        self.salvages = recovery.load_pending_salvages(self._directory)

    def _get_inodes(self) -> list[int | None]:
        return [get_inode(Path(f"{self._path}{suffix}")) for suffix in ("", "-wal", "-shm")]

    def _poll_integrity_check(self) -> bool:
        """Starts a check if one was requested. Returns whether the last one found damage."""
        if self._check and (self._check.is_alive() or self._check.found_damage):
            return self._check.found_damage
        request_path = self._directory / CHECK_REQUEST_FILE
        if request_path.exists():
            self._check = _IntegrityCheck(self._path)
            request_path.unlink(missing_ok=True)
        return False

    def _recover_deleted_files(self) -> None:
        prepare_data_directory(self._directory)
        try:
            recovery.replace_deleted_database(self._directory, self._file_handle, self._heartbeat)
        except (sqlite3.Error, CorruptDatabaseError) as error:
            if isinstance(error, sqlite3.Error) and get_error_code(error) == sqlite3.SQLITE_FULL:
                raise
            self._replace_damaged_database()
        else:
            self._report_recovery(_UNLINKED_REASON)

    def _replace_damaged_database(self) -> None:
        quarantine_path = recovery.replace_damaged_database(self._directory, self._heartbeat)
        if quarantine_path.exists():
            self._report_recovery(self._describe_damage(quarantine_path))
        else:
            Path(f"{quarantine_path}.progress").unlink()
            self._report_recovery(_MISSING_REASON)

    def _report_interrupted_recoveries(self) -> None:
        """Reports replacements whose event was not committed before the last daemon died."""
        if not self.salvages:
            return
        with self.database.open_connection() as connection:
            query = select(events.c.reason).filter_by(label="database")
            known_reasons = {*connection.scalars(query), *self.unreported_reasons}
        for salvage in self.salvages:
            reason = self._describe_damage(salvage.source_path)
            if reason not in known_reasons:
                self._report_recovery(reason)

    def _report_recovery(self, reason: str) -> None:
        log.error(reason)
        self.unreported_reasons.append(reason)

    @staticmethod
    def _describe_damage(quarantine_path: Path) -> str:
        name = quarantine_path.name
        return f"the database was damaged. It is kept as {name}, and is being salvaged"
