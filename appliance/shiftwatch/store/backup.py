"""Backup and restore. A backup is a data directory with a database snapshot and its clips."""

import logging
import os
import shutil
import sqlite3
from contextlib import closing, suppress
from pathlib import Path
from tempfile import TemporaryDirectory

from sqlalchemy import select

from shiftwatch.core.data_directory import (
    CLIPS_DIRECTORY,
    DATABASE_FILE,
    acquire_daemon_lock,
    prepare_data_directory,
    sync_directory,
)
from shiftwatch.core.errors import UserError
from shiftwatch.core.records import generate_id
from shiftwatch.store import access, recovery, settings
from shiftwatch.store.check import find_database_problems
from shiftwatch.store.database import CorruptDatabaseError, Database
from shiftwatch.store.event_writes import get_clip_name
from shiftwatch.store.salvage import Salvage, copy_essential_tables
from shiftwatch.store.schema import events, site
from shiftwatch.store.sqlite_engine import connect_to_file, is_corruption

log = logging.getLogger(__name__)


def _copy_database_files(source_directory: Path, draft_directory: Path) -> None:
    """Does not open the source with SQLite, which would need to write beside it."""
    prepare_data_directory(draft_directory)
    shutil.copyfile(source_directory / DATABASE_FILE, draft_directory / DATABASE_FILE)
    for name in (f"{DATABASE_FILE}-wal", settings.SETTINGS_FILE):
        with suppress(FileNotFoundError):
            shutil.copyfile(source_directory / name, draft_directory / name)


def _copy_snapshot(source_path: Path, draft_directory: Path) -> None:
    """Copies in one step, and so from one snapshot, even while the daemon writes."""
    prepare_data_directory(draft_directory)
    try:
        with (
            closing(connect_to_file(source_path)) as source,
            closing(sqlite3.connect(draft_directory / DATABASE_FILE)) as target,
        ):
            source.backup(target)
    except sqlite3.Error as error:
        if is_corruption(error):
            raise CorruptDatabaseError(source_path) from None
        raise UserError(f"cannot copy {source_path} to {draft_directory.parent}: {error}") from None


def _verify_database(directory: Path) -> None:
    with Database(directory) as database:
        if find_database_problems(database):
            raise CorruptDatabaseError(database.path)


def _copy_clips(source_directory: Path, draft: Database) -> None:
    with draft.begin_transaction() as connection:
        for event_id in connection.scalars(select(events.c.id).where(events.c.clip.is_not(None))):
            name = Path(CLIPS_DIRECTORY, Path(get_clip_name(event_id)).name)
            with suppress(FileNotFoundError):  # retention has deleted it since the snapshot
                shutil.copyfile(source_directory / name, draft.directory / name)
        recovery.clear_missing_clips(connection, draft.directory)
        recovery.close_interrupted_events(connection, draft.directory)


def create_backup(data_directory: Path, target_directory: Path) -> None:
    """`target_directory` appears only when it is complete. A damaged database is salvaged."""
    with suppress(FileNotFoundError):
        if target_directory.is_file() or any(target_directory.iterdir()):
            raise UserError(
                f"{target_directory} already exists. Name a new directory for each backup"
            )
    with suppress(CorruptDatabaseError):
        Database(data_directory).close()  # rejects a missing, foreign or newer database
    source_path = data_directory / DATABASE_FILE
    target_directory.parent.mkdir(parents=True, exist_ok=True)
    with TemporaryDirectory(dir=target_directory.parent, prefix=".backup-") as temporary_directory:
        draft_directory = Path(temporary_directory, "draft")
        salvages = recovery.load_pending_salvages(data_directory)
        try:
            _copy_snapshot(source_path, draft_directory)
            _verify_database(draft_directory)
        except CorruptDatabaseError:
            log.warning("%s is damaged, so the backup holds only its readable rows", source_path)
            shutil.rmtree(draft_directory)
            with Database(draft_directory, create=True) as draft:
                copy_essential_tables(source_path, draft)
            salvages.insert(0, Salvage(source_path))
        with Database(draft_directory) as draft:
            for salvage in salvages:
                salvage.copy_remaining_rows(draft)
            _copy_clips(data_directory, draft)
        settings.merge_settings(data_directory, draft_directory)
        os.sync()
        draft_directory.rename(target_directory)
    sync_directory(target_directory.parent)


def restore_backup(backup_directory: Path, data_directory: Path) -> Path | None:
    """Returns the new path of the previous database, if there was one. Its clips move with it."""
    is_same_directory = backup_directory.resolve() == data_directory.resolve()
    if is_same_directory or not (backup_directory / DATABASE_FILE).is_file():
        raise UserError(
            f"{backup_directory} is not a backup. Name a directory made by `shiftwatch backup`"
        )
    prepare_data_directory(data_directory)
    settings.initialize_settings(data_directory)
    with (
        acquire_daemon_lock(data_directory),
        TemporaryDirectory(dir=data_directory, prefix=".restore-") as temporary_directory,
    ):
        draft_directory = Path(temporary_directory, "draft")
        _copy_database_files(backup_directory, draft_directory)
        try:
            _verify_database(draft_directory)
        except CorruptDatabaseError:
            raise UserError(
                f"the backup {backup_directory} is damaged, so nothing was restored. "
                f"`shiftwatch backup NEW --data {backup_directory}` copies its readable rows"
            ) from None
        with Database(draft_directory) as draft:
            _copy_clips(backup_directory, draft)
            with draft.begin_transaction() as connection:
                access.carry_over_credentials(data_directory, connection)
                # A new id makes the replicator send every row to the hub again.
                connection.execute(site.update().values(id=generate_id()))
        settings.merge_settings(draft_directory, data_directory)
        os.sync()

        recovery.complete_replacement(data_directory)
        quarantine_path = recovery.create_quarantine_path(data_directory, "replaced")
        clips_directory = data_directory / CLIPS_DIRECTORY
        if any(clips_directory.iterdir()):
            clips_directory.rename(quarantine_path.with_suffix(".clips"))
        (draft_directory / CLIPS_DIRECTORY).replace(clips_directory)
        recovery.replace_database(draft_directory / DATABASE_FILE, quarantine_path)
    return quarantine_path if quarantine_path.exists() else None
