"""Replicates one batch of a gateway's changes to its hub.

A batch and its end revision are written in one transaction on the hub. After a crash or restore
on either side, that revision describes what the hub holds, and resending a row is idempotent.
"""

import logging
import re
from collections.abc import Mapping, Sequence
from typing import Any

import psycopg
from psycopg.types.json import Jsonb
from sqlalchemy import Connection, select, true

from shiftwatch.core.errors import UserError
from shiftwatch.hub.database import REVISION
from shiftwatch.store.changes import ChangeBatch, Row, read_missing_frames, read_next_batch
from shiftwatch.store.queries import EVENT_FIELDS
from shiftwatch.store.schema import events, frames

log = logging.getLogger(__name__)

HubConnection = psycopg.Connection[Any]
MAX_TEXT_LENGTH = 4096
_CONTROL_CHARACTERS = re.compile("[\0-\x1f\x7f-\x9f]")
_ROW_ERRORS = (
    psycopg.DataError,
    psycopg.errors.CheckViolation,
    psycopg.errors.ProgramLimitExceeded,
)
_CAMERA_FIELDS = ("name", "state", "detail", "frames_analysed", "frames_dropped")
_REVIEW_FIELDS = ("verdict", "verdict_label", "pinned")


def _build_insert(table: str, id_field: str, fields: Sequence[str], *, upsert: bool) -> str:
    """An upsert repeats its parameters, because a gateway has no privilege to read `excluded`."""
    placeholders = {
        f"gateway_{field}" if field in _REVIEW_FIELDS else field: f"%({field})s" for field in fields
    }
    conflict_action = "DO NOTHING"
    if upsert:
        assignments = ", ".join(f"{column} = {value}" for column, value in placeholders.items())
        conflict_action = f"(gateway, source_id) DO UPDATE SET {assignments}"
    return (
        f"INSERT INTO {table} (source_id, {', '.join(placeholders)}) "
        f"VALUES (%({id_field})s, {', '.join(placeholders.values())}) ON CONFLICT {conflict_action}"
    )


_REPLICATED_EVENT_FIELDS = [
    *(field for field in EVENT_FIELDS if field not in ("id", "site")),
    "verdict_revision",
    "pin_revision",
    "embedding",
    "tracks",
]
_COVERAGE_FIELDS = ("camera", "state", "detail", "started_at", "ended_at")
_UPSERT_EVENT = _build_insert("events", "id", _REPLICATED_EVENT_FIELDS, upsert=True)
_UPSERT_COVERAGE = _build_insert("coverage", "id", _COVERAGE_FIELDS, upsert=True)
_INSERT_FRAME = _build_insert("frames", "event_id", frames.c.keys()[1:], upsert=False)
_UPDATE_GATEWAY = (
    "UPDATE gateways SET marks = marks || %(marks)s, behind = %(behind)s, problem = %(problem)s, "
    "page = %(page)s, cameras = %(cameras)s, under_way = %(under_way)s"
)


def _sanitize_row(row: Mapping[str, Any]) -> Row:
    """The hub rejects control characters, and text longer than MAX_TEXT_LENGTH."""
    sanitized_row = dict(row)
    for name, value in row.items():
        if isinstance(value, str) and name not in ("tracks", "zones"):  # JSON cannot be truncated
            sanitized_row[name] = _CONTROL_CHARACTERS.sub(" ", value[:MAX_TEXT_LENGTH])
    return sanitized_row


def initialize_connection(hub: HubConnection) -> None:
    """`hub` must be in autocommit mode."""
    # A transaction left open by a network failure blocks this gateway's next one, and the feed.
    hub.execute("SET idle_in_transaction_session_timeout = '60s'")
    try:
        [revision] = hub.execute("SELECT version_num FROM alembic_version").fetchone() or [""]
    except psycopg.errors.UndefinedTable:
        revision = ""
    if revision < REVISION:
        raise UserError("the hub is older than this gateway. Run `shiftwatch hub init` there")


def _send_rows(
    hub: HubConnection, local: Connection, event_rows: list[Row], coverage_rows: list[Row]
) -> None:
    with hub.transaction(), hub.cursor() as cursor:
        cursor.executemany(_UPSERT_COVERAGE, map(_sanitize_row, coverage_rows))
        if not event_rows:
            return
        statement = f"{_UPSERT_EVENT} RETURNING held"  # the frame numbers that the hub has
        cursor.executemany(statement, map(_sanitize_row, event_rows), returning=True)
        returned_rows = [result.fetchone() for result in cursor.results()]
        # No row is returned for an event that the hub's retention has deleted.
        missing_frames = (
            frame
            for event, returned_row in zip(event_rows, returned_rows, strict=True)
            if returned_row and event["frames"]
            for frame in read_missing_frames(local, event, returned_row[0] or [])
        )
        cursor.executemany(_INSERT_FRAME, missing_frames)


def _send_rows_individually(hub: HubConnection, local: Connection, batch: ChangeBatch) -> None:
    """Skips the rows that the hub rejects, so that they do not block all later ones."""
    single_rows: list[tuple[list[Row], list[Row]]] = [([row], []) for row in batch.events]
    single_rows += [([], [row]) for row in batch.coverage]
    for event_rows, coverage_rows in single_rows:
        try:
            _send_rows(hub, local, event_rows, coverage_rows)
        except _ROW_ERRORS as error:
            [row] = event_rows + coverage_rows
            cause = str(error).partition("\n")[0]
            log.error("the hub rejected row %s, which is skipped: %s", row["id"], cause)


def copy_batch(hub: HubConnection, local: Connection, status: Mapping[str, Any]) -> bool:
    """`status` is the daemon's status, plus its `page` URL. Returns whether the hub is current."""
    with hub.transaction():
        # The row lock orders this batch after an earlier one that is still in progress.
        gateway_row = hub.execute(
            "SELECT marks FROM gateways WHERE row_security_active('gateways') FOR UPDATE"
        ).fetchone()
        if not gateway_row:
            raise UserError("this is not a gateway's login. `shiftwatch hub enrol` makes one")
        ongoing_ids = list(local.scalars(select(events.c.id).where(events.c.ongoing == true())))
        batch = read_next_batch(local, gateway_row[0])
        try:
            _send_rows(hub, local, batch.events, batch.coverage)
        except _ROW_ERRORS:
            _send_rows_individually(hub, local, batch)
        cameras = [
            _sanitize_row({field: camera.get(field) for field in _CAMERA_FIELDS})
            for camera in status["cameras"]
        ]
        report = {
            "marks": Jsonb({batch.database_id: batch.end_revision}),
            "behind": not batch.is_last,
            "problem": status.get("problem"),
            "page": status.get("page"),
            "cameras": Jsonb(cameras),
            "under_way": ongoing_ids + [row["id"] for row in batch.events if row["ongoing"]],
        }
        hub.execute(_UPDATE_GATEWAY, _sanitize_row(report))
    return batch.is_last
