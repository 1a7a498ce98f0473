"""The hub's retention. It uses the hub's clock, so a gateway's wrong clock expires nothing."""

import logging
import threading
import time

from sqlalchemy import text
from sqlalchemy.exc import DBAPIError

from shiftwatch.hub.database import HubDatabase

log = logging.getLogger(__name__)

BATCH_SIZE = 500
EXPIRY_INTERVAL_S = 3600.0
_IS_EXPIRED = "received_at < hub_time() - 86400 * (SELECT retention_days FROM settings)"
_RECORD_DELETIONS = """
    INSERT INTO deletions (site, camera, started_at, ended_at)
    SELECT site, camera, min(started_at), max(ended_at) FROM deleted WHERE camera <> ''
    GROUP BY site, camera
    ON CONFLICT (site, camera) DO UPDATE SET
        started_at = least(deletions.started_at, excluded.started_at),
        ended_at = greatest(deletions.ended_at, excluded.ended_at)
"""
_EXPIRE_EVENTS = text(f"""
    WITH deleted AS (
        DELETE FROM events WHERE id IN (
            SELECT id FROM events WHERE {_IS_EXPIRED} AND NOT pinned AND NOT ongoing
            ORDER BY received_at LIMIT {BATCH_SIZE} FOR UPDATE SKIP LOCKED
        ) RETURNING id, site, camera, started_at, ended_at
    ), recorded AS ({_RECORD_DELETIONS})
    INSERT INTO expired SELECT id FROM deleted ON CONFLICT (id) DO UPDATE SET id = excluded.id
""")
_EXPIRE_COVERAGE = text(f"""
    WITH deleted AS (
        DELETE FROM coverage WHERE (gateway, source_id) IN (
            SELECT gateway, source_id FROM coverage WHERE {_IS_EXPIRED} FOR UPDATE SKIP LOCKED
        ) RETURNING site, camera, started_at, ended_at
    ) {_RECORD_DELETIONS}
""")


def update_retention_days(hub: HubDatabase, days: float | None = None) -> float:
    """Stores `days` unless it is None, and returns the value in effect."""
    statement = text(
        "UPDATE settings SET retention_days = coalesce(:days, retention_days) RETURNING *"
    )
    with hub.begin_transaction() as connection:
        return float(connection.scalars(statement, {"days": days}).one())


def expire_events(hub: HubDatabase) -> int:
    """Returns the number of events deleted."""
    deleted_count = 0
    with hub.open_connection() as connection:  # in autocommit mode
        while batch_count := connection.execute(_EXPIRE_EVENTS).rowcount:
            deleted_count += batch_count
        connection.execute(_EXPIRE_COVERAGE)
    return deleted_count


def start_expiry_thread(hub: HubDatabase) -> None:
    def run_loop() -> None:
        while True:
            try:
                if deleted_count := expire_events(hub):
                    log.info("retention deleted %d event(s) by age", deleted_count)
            except DBAPIError as error:
                cause = hub.translate_error(error)
                log.warning("retention failed, and is retried in an hour: %s", cause)
            time.sleep(EXPIRY_INTERVAL_S)

    threading.Thread(target=run_loop, name="retention", daemon=True).start()
