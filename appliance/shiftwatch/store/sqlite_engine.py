"""Creates SQLite connections and engines, and classifies their errors."""

import os
import sqlite3
from contextlib import suppress
from functools import partial
from pathlib import Path

from sqlalchemy import Engine, QueuePool, create_engine, event
from sqlalchemy.dialects.sqlite.base import SQLiteCompiler
from sqlalchemy.engine import ExceptionContext
from sqlalchemy.exc import DBAPIError, DisconnectionError

BUSY_TIMEOUT_S = 10.0
MAX_IDLE_WAL_BYTES = 4 * 2**20
CHECK_REQUEST_FILE = "check-requested"
"""Created by any process that reads a corrupt page. The daemon then checks the database."""


def get_error_code(error: BaseException) -> int:
    """Returns SQLite's primary result code, or 0 for any other error."""
    cause = error.orig if isinstance(error, DBAPIError) else error
    return int(getattr(cause, "sqlite_errorcode", 0)) & 0xFF


def is_corruption(error: BaseException) -> bool:
    return get_error_code(error) in (sqlite3.SQLITE_CORRUPT, sqlite3.SQLITE_NOTADB)


def get_inode(path: Path) -> int | None:
    try:
        return path.stat().st_ino
    except FileNotFoundError:
        return None


def is_empty_file(path: Path) -> bool:
    try:
        return path.stat().st_size == 0
    except FileNotFoundError:
        return False


class _FileConnection(sqlite3.Connection):
    inode: int | None


def connect_to_file(path: Path, uri_options: str = "mode=rw") -> _FileConnection:
    """Opens an existing database in autocommit mode. An empty file is reported as corrupt."""
    if is_empty_file(path):  # SQLite would initialize it, and delete its write-ahead log
        error = sqlite3.DatabaseError("the file is empty")
        error.sqlite_errorcode = sqlite3.SQLITE_NOTADB
        raise error
    inode = get_inode(path)
    connection = sqlite3.connect(
        f"{path.absolute().as_uri()}?{uri_options}",
        timeout=BUSY_TIMEOUT_S,
        isolation_level=None,  # the module's implicit BEGIN excludes reads and DDL
        check_same_thread=False,
        factory=_FileConnection,
        uri=True,
    )
    connection.inode = inode
    return connection


def _configure_connection(connection: sqlite3.Connection, _: object) -> None:
    connection.execute("PRAGMA journal_mode = WAL")
    connection.execute("PRAGMA synchronous = FULL")
    connection.execute("PRAGMA foreign_keys = ON")
    connection.execute(f"PRAGMA journal_size_limit = {MAX_IDLE_WAL_BYTES}")


def _reject_stale_connection(path: Path, connection: _FileConnection, *_: object) -> None:
    """Makes the pool reconnect after the file at `path` was deleted, replaced or truncated."""
    if connection.inode != get_inode(path) or is_empty_file(path):
        raise DisconnectionError


def _request_integrity_check(path: Path, context: ExceptionContext) -> None:
    if is_corruption(context.original_exception):
        with suppress(OSError):
            path.with_name(CHECK_REQUEST_FILE).touch(0o600)


class _IndexHintCompiler(SQLiteCompiler):
    """Renders `with_hint` text, which SQLAlchemy's own SQLite compiler drops."""

    def get_from_hint_text(self, table: object, text: str | None) -> str | None:
        return text


def create_sqlite_engine(path: Path) -> Engine:
    # WAL mode needs a writable directory, which a backup on read-only media does not have.
    is_immutable = not os.access(path.parent, os.W_OK) and not Path(f"{path}-wal").exists()
    engine = create_engine(
        "sqlite://",
        creator=partial(connect_to_file, path, "immutable=1" if is_immutable else "mode=rw"),
        poolclass=QueuePool,
        hide_parameters=True,
    )
    engine.dialect.statement_compiler = _IndexHintCompiler
    if not is_immutable:
        event.listen(engine, "connect", _configure_connection)
    event.listen(engine, "checkout", partial(_reject_stale_connection, path))
    event.listen(engine, "handle_error", partial(_request_integrity_check, path))
    return engine
