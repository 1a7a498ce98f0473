"""Runs the hub replicator as a child process, so that the daemon never loads psycopg."""

import json
import time
from collections.abc import Iterator
from contextlib import closing, contextmanager
from pathlib import Path

from shiftwatch.config.schema import Config
from shiftwatch.core.data_directory import HUB_STATE_FILE
from shiftwatch.daemon.service import Daemon
from shiftwatch.ipc.child_process import ChildProcess

START_DELAY_S = 3.0
"""Leaves the CPU to the cameras while they start."""
HEARTBEAT_TIMEOUT_S = 900.0
"""Must exceed the time that one batch takes over a slow link."""
MAX_STATE_AGE_S = 60.0
"""The replicator's state is not reported if its last heartbeat is older than this."""


class HubProcess:
    def __init__(self, data_directory: Path) -> None:
        self._data_directory = data_directory
        self._state_path = data_directory / HUB_STATE_FILE
        self._settings = ""
        self._child: ChildProcess | None = None

    def apply_config(self, config: Config) -> None:
        settings = json.dumps({"url": config.hub, "page": config.web.url})
        if settings == self._settings:
            return
        self.close()
        self._settings = settings
        if config.hub:
            self._child = ChildProcess(
                "the hub replicator",
                ["shiftwatch.hub", str(self._data_directory)],
                settings,
                lambda: time.sleep(START_DELAY_S),
                HEARTBEAT_TIMEOUT_S,
            )

    def get_status(self) -> dict[str, str]:
        child = self._child
        if not child:
            return {}
        try:
            state = self._state_path.read_text()
        except FileNotFoundError:
            return {"hub": "starting"}
        if not child.is_responsive(MAX_STATE_AGE_S):
            state = "the replicator is not responding"
        return {"hub": state}

    def close(self) -> None:
        if self._child:
            self._child.stop()
            self._child = None
        self._state_path.unlink(missing_ok=True)


@contextmanager
def run_hub_replicator(daemon: Daemon) -> Iterator[None]:
    with closing(HubProcess(daemon.data_directory)) as process:
        daemon.reload_listeners.append(process.apply_config)
        daemon.status_providers.append(process.get_status)
        process.apply_config(daemon.config)
        yield
