"""Runs the web server as a child process of the daemon."""

import logging
import select
from collections.abc import Iterator
from contextlib import contextmanager, suppress

from sqlalchemy.exc import DBAPIError

from shiftwatch.config.schema import Config
from shiftwatch.daemon.service import Daemon
from shiftwatch.ipc.child_process import ChildProcess
from shiftwatch.store.access import log_initial_password_path
from shiftwatch.web.listener import PortInUseError, log_page_url, open_listener, uses_tls

log = logging.getLogger(__name__)

HEARTBEAT_TIMEOUT_S = 30.0


@contextmanager
def run_web_process(daemon: Daemon, listen_address: str | None) -> Iterator[None]:
    initial_config = daemon.config.web
    web_config = initial_config.model_copy(
        update={"listen": listen_address or initial_config.listen}
    )

    def warn_if_changed(config: Config) -> None:
        if config.web != initial_config:
            log.warning("the new `web` settings take effect at the next start")

    daemon.reload_listeners.append(warn_if_changed)
    try:
        listener = open_listener(web_config)
    except PortInUseError as error:
        if web_config.listen:
            raise
        log.warning("the cameras are watched, but there is no review page: %s", error)
        listener = None
    if not listener:
        yield
        return
    log_page_url(listener, web_config)

    def wait_for_first_connection() -> None:
        """Starting on demand saves the process's memory on devices whose page is never opened."""
        with suppress(DBAPIError, OSError):  # The store writer reports disk errors.
            log_initial_password_path(daemon.writer.database)
        if not uses_tls(listener, web_config):  # Clients need a certificate before they connect.
            select.select([listener], [], [])

    child = ChildProcess(
        "the review page",
        ["shiftwatch.web", str(listener.fileno()), str(daemon.data_directory)],
        web_config.model_dump_json(exclude_defaults=True),
        wait_for_first_connection,
        HEARTBEAT_TIMEOUT_S,
        [listener.fileno()],
    )
    try:
        yield
    finally:
        child.stop()
