"""Creates the uvicorn server for an already listening socket."""

import logging
import socket
from collections.abc import Mapping
from ipaddress import ip_address
from pathlib import Path

import uvicorn

from shiftwatch.config.cameras import CameraConfig
from shiftwatch.config.web import WebConfig
from shiftwatch.ipc.child_process import send_heartbeat
from shiftwatch.store import access
from shiftwatch.store.database import Store
from shiftwatch.web.app import create_app
from shiftwatch.web.context import AppContext
from shiftwatch.web.listener import uses_tls

MAX_CONNECTIONS = 300
HEARTBEAT_INTERVAL_S = 2


async def _notify_supervisor() -> None:
    send_heartbeat()


def create_server(
    data_directory: Path,
    web_config: WebConfig,
    listener: socket.socket,
    is_daemon_child: bool = False,
    hub: Store | None = None,
    file_cameras: Mapping[str, CameraConfig] | None = None,
) -> uvicorn.Server:
    context = AppContext(data_directory, web_config, is_daemon_child, hub, file_cameras)
    host, port = listener.getsockname()[:2]
    context.cookie_name += f"_{port}"  # browsers share cookies between the ports of one host
    certificate, key = web_config.certificate, web_config.key
    if uses_tls(listener, web_config) and not certificate:
        from shiftwatch.web.certificate import ensure_self_signed_certificate

        local_address = "127.0.0.1" if ip_address(host).is_unspecified else host
        certificate, key = ensure_self_signed_certificate(
            data_directory, [*context.allowed_hosts, local_address]
        )
    if not is_daemon_child:
        access.log_initial_password_path(context.database)
    config = uvicorn.Config(
        create_app(context),
        ssl_certfile=certificate,
        ssl_keyfile=key,
        proxy_headers=bool(web_config.proxy),
        forwarded_allow_ips=[str(web_config.proxy)],
        limit_concurrency=MAX_CONNECTIONS,
        timeout_graceful_shutdown=2,
        callback_notify=_notify_supervisor,
        timeout_notify=HEARTBEAT_INTERVAL_S,
        log_config=None,
        log_level=logging.ERROR,  # uvicorn logs every malformed request as a warning
        access_log=False,
        server_header=False,
        ws="none",
    )
    server = uvicorn.Server(config)
    context.is_stopping = lambda: server.should_exit
    return server
