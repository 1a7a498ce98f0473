"""Reads the rows of a damaged database through SQL, skipping those that cannot be read."""

import json
import sqlite3
from collections.abc import Iterator, Mapping
from contextlib import ExitStack, closing
from functools import cache
from pathlib import Path
from typing import Any

from sqlalchemy import JSON, Table

from shiftwatch.store.sqlite_engine import connect_to_file, get_error_code

MAX_LINEAR_SKIP, MAX_SKIP = 1000, 2**40
MIN_UNIX_TIME, MAX_UNIX_TIME = -1e10, 2.5e11
_TRANSIENT_ERRORS = (sqlite3.SQLITE_BUSY, sqlite3.SQLITE_FULL, sqlite3.SQLITE_NOMEM)
_STORAGE_TYPES: dict[type, tuple[type, ...]] = {float: (int, float), bool: (int,)}

type Row = dict[str, Any]


@cache
def _list_column_types(table: Table) -> list[tuple[str, tuple[type, ...], bool, bool]]:
    """Returns each column's name, Python types, and whether it is optional and holds JSON."""
    column_types = []
    for column in table.c:
        is_json = isinstance(column.type, JSON)
        python_type = str if is_json else column.type.python_type
        is_optional = column.nullable or column.server_default is not None
        types = _STORAGE_TYPES.get(python_type, (python_type,))
        column_types.append((column.name, types, is_optional, is_json))
    return column_types


def is_valid_row(table: Table, row: Mapping[str, Any]) -> bool:
    """SQLite has no checksums, so a damaged page can yield values that would break queries."""
    for name, types, is_optional, is_json in _list_column_types(table):
        value = row.get(name)
        if value is None and is_optional:
            continue
        if not isinstance(value, types):
            return False
        if name.endswith("_at") and not MIN_UNIX_TIME < row[name] < MAX_UNIX_TIME:
            return False
        if is_json:
            try:
                json.loads(row[name])
            except ValueError:
                return False
    return True


def _raise_if_transient(error: sqlite3.Error) -> None:
    # A full disk can prevent SQLite from creating the shared-memory file.
    is_shared_memory_error = "SHM" in getattr(error, "sqlite_errorname", "")
    if is_shared_memory_error or get_error_code(error) in _TRANSIENT_ERRORS:
        raise error


def read_rows(path: Path, table: Table, after_rowid: int = 0) -> Iterator[tuple[int, Row] | None]:
    """Yields (rowid, row) in rowid order, and None once for each run of unreadable rows."""
    with ExitStack() as stack:
        try:
            connection = stack.enter_context(closing(connect_to_file(path, "mode=ro")))
            connection.text_factory = lambda data: data.decode(errors="replace")
            connection.execute("PRAGMA writable_schema = ON")  # allows reading a truncated file
            # An older schema has fewer columns.
            cursor = connection.execute(f"SELECT * FROM {table.name} LIMIT 0")
        except sqlite3.DatabaseError as error:
            _raise_if_transient(error)
            yield None
            return
        names = [description[0] for description in cursor.description]
        query = f"SELECT rowid, * FROM {table.name} WHERE rowid > ? ORDER BY rowid LIMIT 1"
        skip_count = 0
        while skip_count < MAX_SKIP:
            try:
                values = connection.execute(query, (after_rowid + skip_count,)).fetchone()
            except sqlite3.DatabaseError as error:
                _raise_if_transient(error)
            else:
                if values is None:
                    return
                row = dict(zip(names, values[1:], strict=True))
                if after_rowid < values[0] < MAX_SKIP and is_valid_row(table, row):
                    after_rowid, skip_count = values[0], 0
                    yield after_rowid, {name: row[name] for name in names if name in table.c}
                    continue
            if not skip_count:
                yield None
            skip_count = skip_count + 1 if skip_count < MAX_LINEAR_SKIP else 2 * skip_count
