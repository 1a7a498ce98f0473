"""State shared by all routes: the data directory, its database and an optional hub."""

import asyncio
import socket
import threading
from collections.abc import Callable, Mapping
from pathlib import Path
from typing import Annotated, Any
from urllib.parse import urlsplit

from fastapi import Depends, HTTPException, Request
from sqlalchemy import Connection

from shiftwatch.config.cameras import CameraConfig
from shiftwatch.config.web import WebConfig, parse_listen_address
from shiftwatch.core.errors import UserError
from shiftwatch.ipc.control import DaemonNotRunningError, send_command
from shiftwatch.store.access import Principal
from shiftwatch.store.database import Database, Store
from shiftwatch.store.gaps import Gap, query_gaps
from shiftwatch.store.search import EventFilter
from shiftwatch.web.rate_limiter import LoginRateLimiter


def _list_allowed_hosts(web_config: WebConfig) -> set[str]:
    """Return the host names that are accepted in the Host header."""
    hostname = socket.gethostname()
    hosts = ["localhost", hostname, f"{hostname.partition('.')[0]}.local", *web_config.hosts]
    if web_config.url:
        hosts.append(urlsplit(web_config.url).hostname or "")
    if web_config.listen:
        hosts.append(parse_listen_address(web_config.listen)[0])
    return {host.lower() for host in hosts} - {"", "0.0.0.0", "::"}


class AppContext:
    def __init__(
        self,
        data_directory: Path,
        web_config: WebConfig,
        is_daemon_child: bool = False,
        hub: Store | None = None,
        file_cameras: Mapping[str, CameraConfig] | None = None,
    ) -> None:
        self.data_directory = data_directory
        self.web_config = web_config
        self.is_daemon_child = is_daemon_child
        self.hub = hub
        self.file_cameras = file_cameras or {}
        self.mask_job_lock = asyncio.Lock()
        self.cookie_name = "shiftwatch"
        self.is_stopping: Callable[[], bool] = lambda: False
        self.login_rate_limiter = LoginRateLimiter()
        self.allowed_hosts = _list_allowed_hosts(web_config)
        self._database_lock = threading.Lock()
        self._database = Database(data_directory)
        self._inode = self._database.path.stat().st_ino

    @property
    def database(self) -> Database:
        """The local database, reopened if recovery or `restore` has replaced its file."""
        with self._database_lock:
            path = self._database.path
            if path.exists() and (inode := path.stat().st_ino) != self._inode:
                self._database.close()
                self._database, self._inode = Database(self.data_directory), inode
            return self._database

    @property
    def store(self) -> Store:
        """The store that holds the events. Users and tokens are always in `database`."""
        return self.hub or self.database

    def open_connection(self) -> Connection:
        return self.store.open_connection()

    def get_status(self) -> dict[str, Any]:
        try:
            return dict(send_command(self.data_directory, "status"))
        except DaemonNotRunningError:
            return {"running": False, "cameras": []}
        except UserError as error:
            return {"running": False, "healthy": False, "problem": str(error), "cameras": []}

    def query_gaps(self, connection: Connection, event_filter: EventFilter) -> list[Gap]:
        is_running = self.is_daemon_child or (not self.hub and self.get_status()["running"])
        return query_gaps(connection, event_filter, is_running)


async def _get_context(request: Request) -> AppContext:
    context: AppContext = request.app.state.context
    return context


async def require_admin(request: Request) -> None:
    principal: Principal = request.state.principal
    if not principal.is_admin:
        raise HTTPException(403, "this request needs the admin role; a viewer is read-only")


AppContextDependency = Annotated[AppContext, Depends(_get_context)]
ADMIN_ONLY = [Depends(require_admin)]
