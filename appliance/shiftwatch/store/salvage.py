"""Copies the readable rows of a damaged database into a new one.

`copy_essential_tables` runs before the new database is used. `Salvage` copies the rest in short
steps between other writes, and its progress can be saved and resumed.
"""

import time
from collections.abc import Callable, Iterable
from contextlib import closing, suppress
from dataclasses import dataclass
from itertools import islice
from pathlib import Path

from sqlalchemy import Connection, Table, func, select, update
from sqlalchemy.exc import IntegrityError

from shiftwatch.store.database import Database
from shiftwatch.store.deletions import record_data_loss
from shiftwatch.store.event_writes import update_frame_counts
from shiftwatch.store.page_reader import PageReader
from shiftwatch.store.row_reader import Row, is_valid_row, read_rows
from shiftwatch.store.schema import coverage, events, frames, metadata, minutes, site

ROWS_PER_STEP = 200
PAGES_PER_STEP = 2000
LOCK_TIMEOUT_S = 1.0
_PHASES = (
    ("pages", (events, coverage)),  # before frames, which need their events
    ("rows", (frames,)),
    ("pages", (frames,)),
    ("rows", (minutes,)),
)


def _insert_rows(connection: Connection, table: Table, rows: Iterable[Row]) -> None:
    """Skips rows that already exist, and frames whose event is lost."""
    event_ids = set()
    for row in rows:
        if table is events:
            row |= {"frames": 0, "best_frame": None}  # recounted as the frames are copied
        elif table is minutes:
            del row["id"]  # new rows may have taken it
        columns = ", ".join(f'"{name}"' for name in row)
        placeholders = ", ".join("?" * len(row))
        statement = f"INSERT OR IGNORE INTO {table.name} ({columns}) VALUES ({placeholders})"
        with suppress(IntegrityError):
            is_inserted = connection.exec_driver_sql(statement, tuple(row.values())).rowcount
            if is_inserted and table is frames:
                event_ids.add(row["event_id"])
    if event_ids:
        update_frame_counts(connection, event_ids)


def _copy_events(source_path: Path, connection: Connection, heartbeat: Callable[[], None]) -> None:
    """Records the period around each run of unreadable rows as lost."""
    previous_started_at = 0.0
    has_unreadable_rows = False
    for item in read_rows(source_path, events):
        heartbeat()
        if item is None:
            has_unreadable_rows = True
            continue
        _, row = item
        if has_unreadable_rows:
            record_data_loss(connection, *sorted((previous_started_at, row["started_at"])))
        previous_started_at, has_unreadable_rows = row["started_at"], False
        _insert_rows(connection, events, [row])
    if has_unreadable_rows:
        record_data_loss(connection, previous_started_at, time.time())


def _repair_running_time(connection: Connection) -> None:
    """If the `site` row was lost, its running time restarts at 0 and no event could expire."""
    max_running_s = select(func.coalesce(func.max(events.c.running_s), 0)).scalar_subquery()
    connection.execute(update(site).values(running_s=func.max(site.c.running_s, max_running_s)))


def copy_essential_tables(
    source_path: Path, database: Database, heartbeat: Callable[[], None] = lambda: None
) -> None:
    """Copies every table except `frames` and `minutes`, calling `heartbeat` as it progresses."""
    with database.begin_transaction() as connection:
        # `site` goes first, because its revision numbers every inserted event.
        for table in sorted(metadata.sorted_tables, key=lambda table: table is not site):
            if table in (events, frames, minutes):
                continue
            rows = [row for _, row in filter(None, read_rows(source_path, table))]
            if table is site and rows:
                connection.execute(site.delete())
            _insert_rows(connection, table, rows)
            heartbeat()
        _copy_events(source_path, connection, heartbeat)
        _repair_running_time(connection)


@dataclass
class Salvage:
    source_path: Path
    phase_index: int = 0
    position: int = 0
    """The last rowid or page number that this phase has read."""

    @property
    def is_finished(self) -> bool:
        return self.phase_index >= len(_PHASES) or not self.source_path.exists()

    def copy_next_batch(self, database: Database) -> None:
        """If it raises, the progress is unchanged and the call can be repeated."""
        method, tables = _PHASES[self.phase_index]
        read_batch = self._read_row_batch if method == "rows" else self._read_page_batch
        rows_by_table, position = read_batch(tables)
        if any(rows_by_table.values()):
            with database.begin_transaction(LOCK_TIMEOUT_S) as connection:
                for table, rows in rows_by_table.items():
                    _insert_rows(connection, table, rows)
                _repair_running_time(connection)
        if position == self.position:
            self.phase_index, self.position = self.phase_index + 1, 0
        else:
            self.position = position

    def copy_remaining_rows(self, database: Database) -> None:
        while not self.is_finished:
            self.copy_next_batch(database)

    def _read_row_batch(self, tables: tuple[Table, ...]) -> tuple[dict[Table, list[Row]], int]:
        [table] = tables
        items = filter(None, read_rows(self.source_path, table, self.position))
        rows_by_rowid = dict(islice(items, ROWS_PER_STEP))
        return {table: list(rows_by_rowid.values())}, max(rows_by_rowid, default=self.position)

    def _read_page_batch(self, tables: tuple[Table, ...]) -> tuple[dict[Table, list[Row]], int]:
        """A leaf page does not name its table, so records are matched by their column types."""
        rows_by_table: dict[Table, list[Row]] = {table: [] for table in tables}
        with closing(PageReader(self.source_path)) as reader:
            last_page_number = min(self.position + PAGES_PER_STEP, reader.page_count)
            for page_number in range(self.position + 1, last_page_number + 1):
                for record in reader.read_records(page_number):
                    for table in tables:
                        row = dict(zip(table.c.keys(), record, strict=False))
                        if len(row) == len(record) and is_valid_row(table, row):
                            rows_by_table[table].append(row)
        for row in rows_by_table.get(events, []):
            row["ongoing"] = False  # a camera that is still recording it sets this again
        return rows_by_table, max(last_page_number, self.position)
