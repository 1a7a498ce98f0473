"""Recovers from a crash, and replaces a damaged or deleted database. Nothing is deleted.

A replacement is built in a temporary directory and then renamed to `NAME.db.replacement`, where
NAME.db is the quarantine name for the current file. That rename is the commit point: after a
crash, `complete_replacement` repeats the remaining renames. `NAME.db.progress` exists while rows
remain to be salvaged from NAME.db.
"""

import shutil
import sqlite3
from collections.abc import Callable, Iterator
from contextlib import closing, contextmanager, suppress
from datetime import UTC, datetime
from pathlib import Path
from tempfile import TemporaryDirectory

from sqlalchemy import Connection, select, true, update

from shiftwatch.core.data_directory import DATABASE_FILE, sync_directory
from shiftwatch.core.records import generate_id
from shiftwatch.store.database import Database
from shiftwatch.store.event_writes import get_clip_name
from shiftwatch.store.salvage import Salvage, copy_essential_tables
from shiftwatch.store.schema import events

_DRAFT_PREFIX = ".recovery-"


def close_interrupted_events(connection: Connection, data_directory: Path) -> None:
    """Ends the events that were ongoing when the last daemon died, at their last commit."""
    is_ongoing = events.c.ongoing == true()
    query = select(events.c.id, events.c.clip_bytes).where(is_ongoing)
    for event_id, clip_bytes in connection.execute(query):
        path = data_directory / get_clip_name(event_id)
        if not clip_bytes:
            path.unlink(missing_ok=True)
        elif path.exists() and path.stat().st_size > clip_bytes:  # an uncommitted fragment
            with path.open("r+b") as file:
                file.truncate(clip_bytes)
    connection.execute(update(events).where(is_ongoing).values(ongoing=False))


def clear_missing_clips(connection: Connection, data_directory: Path) -> None:
    query = select(events.c.id).where(events.c.clip.is_not(None))
    for event_id in connection.scalars(query).all():
        if not (data_directory / get_clip_name(event_id)).exists():
            statement = update(events).filter_by(id=event_id)
            connection.execute(statement.values(clip=None, clip_bytes=0))


def create_quarantine_path(data_directory: Path, prefix: str) -> Path:
    return data_directory / f"{prefix}-{datetime.now(UTC):%Y%m%dT%H%M%SZ}-{generate_id()[:4]}.db"


def replace_database(draft_path: Path, quarantine_path: Path) -> None:
    """Moves `events.db`, if it exists, to `quarantine_path`, and `draft_path` to `events.db`."""
    # Closing a connection ignores a failed checkpoint, which would leave rows in the draft's log.
    with closing(sqlite3.connect(draft_path)) as connection:
        connection.execute("PRAGMA wal_checkpoint(TRUNCATE)")
    draft_path.rename(f"{quarantine_path}.replacement")
    sync_directory(quarantine_path.parent)
    complete_replacement(quarantine_path.parent)


def complete_replacement(data_directory: Path) -> None:
    path = data_directory / DATABASE_FILE
    for replacement_path in sorted(data_directory.glob("*.db.replacement")):
        quarantine_path = replacement_path.with_suffix("")
        for suffix in ("-wal", "-shm", ""):
            with suppress(FileNotFoundError):
                Path(f"{path}{suffix}").rename(f"{quarantine_path}{suffix}")
        replacement_path.rename(path)
        sync_directory(data_directory)


def delete_abandoned_drafts(data_directory: Path) -> None:
    for directory in data_directory.glob(f"{_DRAFT_PREFIX}*"):
        shutil.rmtree(directory, ignore_errors=True)


@contextmanager
def _create_draft(data_directory: Path) -> Iterator[Database]:
    with (
        TemporaryDirectory(dir=data_directory, prefix=_DRAFT_PREFIX) as draft_directory,
        Database(Path(draft_directory), create=True) as draft,
    ):
        yield draft


def replace_damaged_database(data_directory: Path, heartbeat: Callable[[], None]) -> Path:
    """Replaces `events.db` with its essential tables. Returns the damaged file's new path."""
    quarantine_path = create_quarantine_path(data_directory, "corrupt")
    with _create_draft(data_directory) as draft:
        copy_essential_tables(data_directory / DATABASE_FILE, draft, heartbeat)
        draft.close()
        save_progress(Salvage(quarantine_path))
        replace_database(draft.path, quarantine_path)
    return quarantine_path


def replace_deleted_database(
    data_directory: Path, source: sqlite3.Connection, heartbeat: Callable[[], None]
) -> None:
    """Writes `events.db` again from `source`, an open connection to the unlinked files."""
    with _create_draft(data_directory) as draft:
        with closing(sqlite3.connect(draft.path)) as target:
            source.backup(target, pages=1000, progress=lambda *_: heartbeat())
        with draft.begin_transaction() as connection:
            clear_missing_clips(connection, data_directory)
        draft.close()
        replace_database(draft.path, create_quarantine_path(data_directory, "replaced"))


def save_progress(salvage: Salvage) -> None:
    path = Path(f"{salvage.source_path}.progress")
    if salvage.is_finished and salvage.phase_index:
        path.unlink(missing_ok=True)
    else:
        path.write_text(f"{salvage.phase_index} {salvage.position}\n")


def load_pending_salvages(data_directory: Path) -> list[Salvage]:
    """Returns the unfinished salvages, newest first."""
    salvages = []
    for path in sorted(data_directory.glob("corrupt-*.db.progress"), reverse=True):
        salvage = Salvage(path.with_suffix(""))
        with suppress(ValueError, FileNotFoundError):  # after a torn write, it starts again
            salvage.phase_index, salvage.position = map(int, path.read_text().split())
        if not salvage.is_finished:
            salvages.append(salvage)
    return salvages
