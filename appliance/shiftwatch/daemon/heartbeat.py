"""Requests the heartbeat URL while the daemon is healthy, so that its absence can be noticed."""

import logging
import threading
from collections.abc import Iterator
from contextlib import contextmanager

from shiftwatch.daemon.service import Daemon

log = logging.getLogger(__name__)

INTERVAL_S, TIMEOUT_S = 60.0, 20.0


def _send_heartbeat(url: str) -> str | None:
    """Returns the cause of a failure."""
    import httpx  # imported lazily, so that it costs no memory unless a URL is configured

    try:
        with httpx.stream("GET", url, timeout=TIMEOUT_S, trust_env=False) as response:
            return None if response.is_success else f"it answered {response.status_code}"
    except (httpx.HTTPError, httpx.InvalidURL, UnicodeError) as error:
        return f"it cannot be reached: {error}"


@contextmanager
def run_heartbeat(daemon: Daemon) -> Iterator[None]:
    stopped = threading.Event()

    def send_heartbeats() -> None:
        previous_failure = None
        while not stopped.wait(INTERVAL_S):
            if (url := daemon.config.alerts.heartbeat) and daemon.is_healthy:
                failure = _send_heartbeat(url)
                if failure and failure != previous_failure:
                    log.warning("the heartbeat URL failed: %s", failure)
                previous_failure = failure

    threading.Thread(target=send_heartbeats, name="heartbeat", daemon=True).start()
    try:
        yield
    finally:
        stopped.set()
