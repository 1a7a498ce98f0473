"""The loop that replicates a gateway's database to its hub, and retries after any failure."""

import logging
import time
from collections.abc import Callable
from contextlib import suppress
from pathlib import Path
from typing import Any

import psycopg

from shiftwatch.config.hub import HubAddress
from shiftwatch.core.data_directory import HUB_STATE_FILE
from shiftwatch.core.errors import UserError
from shiftwatch.core.redaction import redact_secrets
from shiftwatch.core.retry import Backoff
from shiftwatch.hub.connection import connect_to_hub, translate_error
from shiftwatch.hub.replication import copy_batch, initialize_connection
from shiftwatch.ipc.child_process import send_heartbeat
from shiftwatch.store.changes import get_latest_revision
from shiftwatch.store.database import Database

log = logging.getLogger(__name__)

POLL_INTERVAL_S = 2.0
REPORT_INTERVAL_S = 30.0
MAX_RETRY_DELAY_S = 30.0
CATCHING_UP, UP_TO_DATE = "catching up", "up to date"


def _sleep_with_heartbeats(duration_s: float) -> None:
    deadline_s = time.monotonic() + duration_s
    while (remaining_s := deadline_s - time.monotonic()) > 0:
        send_heartbeat()
        time.sleep(min(remaining_s, POLL_INTERVAL_S))


class HubReplicator:
    """Connects only while it replicates, so a hub needs far fewer connections than gateways."""

    def __init__(
        self, data_directory: Path, address: HubAddress, get_status: Callable[[], dict[str, Any]]
    ) -> None:
        self._directory = data_directory
        self._address = address
        self._get_status = get_status
        self._state = ""
        self._backoff = Backoff(POLL_INTERVAL_S, MAX_RETRY_DELAY_S)

    def run(self) -> None:
        while True:
            try:
                with Database(self._directory) as database:
                    self._poll_database(database)
            except psycopg.Error as error:
                self._set_state(str(translate_error(self._address, error)))
            except UserError as error:
                self._set_state(str(error))
            _sleep_with_heartbeats(self._backoff.next_delay_s())

    def replicate_pending(self, database: Database) -> None:
        with (
            connect_to_hub(self._address, autocommit=True) as hub,
            database.open_connection() as local,
        ):
            initialize_connection(hub)
            while not copy_batch(hub, local, self._get_status()):
                send_heartbeat()
                self._set_state(CATCHING_UP)
        self._set_state(UP_TO_DATE)

    def _poll_database(self, database: Database) -> None:
        replicated_revision = None
        report_at_s = 0.0
        while True:
            with database.open_connection() as connection:
                latest_revision = get_latest_revision(connection)
            if latest_revision != replicated_revision or time.monotonic() >= report_at_s:
                self.replicate_pending(database)
                replicated_revision = latest_revision
                report_at_s = time.monotonic() + REPORT_INTERVAL_S
            _sleep_with_heartbeats(POLL_INTERVAL_S)

    def _set_state(self, state: str) -> None:
        """Logs a change, and writes `state` to HUB_STATE_FILE for `shiftwatch status`."""
        is_connected = state in (CATCHING_UP, UP_TO_DATE)
        if is_connected:
            self._backoff.reset()
        path = self._directory / HUB_STATE_FILE
        if state != self._state or not path.exists():
            with suppress(OSError):  # replication continues on a full disk
                path.write_text(redact_secrets(state))
        if state != self._state and not is_connected:
            log.warning("hub replication is paused: %s", state)
        elif is_connected and self._state not in (CATCHING_UP, UP_TO_DATE):
            log.info("replicating to %s", self._address)
        self._state = state
