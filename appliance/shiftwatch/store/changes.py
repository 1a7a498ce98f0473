"""Reads the rows that changed after a revision, for replication to a hub.

Triggers give each written event or coverage span the next `revision`, whichever process writes it.
Nothing is queued, so an outage of any length uses no space, and the reader never writes.
"""

from collections.abc import Collection, Mapping
from dataclasses import dataclass
from typing import Any

from sqlalchemy import Connection, Table, select

from shiftwatch.store.schema import coverage, events, frames, site

MAX_BATCH_ROWS = 200
MAX_BATCH_FRAMES = 100
"""Keeps a batch small enough to complete on a slow link that often disconnects."""
Row = dict[str, Any]


@dataclass(frozen=True)
class ChangeBatch:
    database_id: str
    events: list[Row]
    coverage: list[Row]
    end_revision: int
    """Every change up to this revision is in this batch or an earlier one."""
    is_last: bool


def get_latest_revision(connection: Connection) -> tuple[str, int]:
    """Returns the database's id and the revision of its last change."""
    database_id, revision = connection.execute(select(site.c.id, site.c.revision)).one()
    return database_id, revision


def _read_changed_rows(connection: Connection, table: Table, after: int, until: int) -> list[Row]:
    query = select(table).where(table.c.revision > after, table.c.revision <= until)
    rows = connection.execute(query.order_by(table.c.revision).limit(MAX_BATCH_ROWS))
    return [dict(row) for row in rows.mappings()]


def read_next_batch(connection: Connection, replicated_revisions: Mapping[str, int]) -> ChangeBatch:
    """`replicated_revisions` holds the hub's last revision for each database id.

    No snapshot is needed: a concurrent write moves its row into a later batch.
    """
    database_id, latest_revision = get_latest_revision(connection)
    start_revision = replicated_revisions.get(database_id, 0)
    if start_revision > latest_revision:  # the file was replaced by an older copy
        start_revision = 0
    event_rows = _read_changed_rows(connection, events, start_revision, latest_revision)
    coverage_rows = _read_changed_rows(connection, coverage, start_revision, latest_revision)

    end_revision = latest_revision
    for rows in (event_rows, coverage_rows):
        if len(rows) == MAX_BATCH_ROWS:
            end_revision = min(end_revision, rows[-1]["revision"])
    frame_count = 0
    for row in event_rows:
        frame_count += row["frames"]
        if frame_count >= MAX_BATCH_FRAMES:
            end_revision = min(end_revision, row["revision"])
            break
    return ChangeBatch(
        database_id,
        [row for row in event_rows if row["revision"] <= end_revision],
        [row for row in coverage_rows if row["revision"] <= end_revision],
        end_revision,
        is_last=end_revision == latest_revision,
    )


def read_missing_frames(
    connection: Connection, event: Row, replicated_numbers: Collection[int]
) -> list[Row]:
    """Their times are consistent with `event`, even if the clock was corrected since its read."""
    query = select(frames, events.c.started_at).join(events).where(events.c.id == event["id"])
    rows = connection.execute(query.where(frames.c.number.not_in(replicated_numbers))).mappings()
    return [
        {**row, "taken_at": row["taken_at"] + (event["started_at"] - row["started_at"])}
        for row in rows
    ]
