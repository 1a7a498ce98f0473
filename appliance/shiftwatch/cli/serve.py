"""`shiftwatch serve`."""

import os
import signal
from collections.abc import Mapping
from contextlib import suppress
from pathlib import Path
from typing import TYPE_CHECKING

import click

from shiftwatch.cli.options import config_option, data_option, database_option

if TYPE_CHECKING:
    from shiftwatch.config.cameras import CameraConfig
    from shiftwatch.config.web import WebConfig
    from shiftwatch.store.database import Store


def serve_directory(
    data_directory: Path,
    web_config: WebConfig,
    guest_name: str | None = None,
    hub: Store | None = None,
    file_cameras: Mapping[str, CameraConfig] | None = None,
) -> None:
    """With `guest_name`, fall back to any free port and print a single-use login link."""
    from shiftwatch.store import access
    from shiftwatch.store.database import Database
    from shiftwatch.web.listener import PortInUseError, get_page_url, log_page_url, open_listener
    from shiftwatch.web.server import create_server

    os.umask(0o077)
    with Database(data_directory, create=bool(hub)) as database:
        try:
            listener = open_listener(web_config)
        except PortInUseError:
            if not guest_name:
                raise
            listener = open_listener(web_config.model_copy(update={"listen": "127.0.0.1:0"}))
        if guest_name:
            token = access.issue_token(database, "link", access.Principal(guest_name, "admin"))
            link = f"{get_page_url(listener, web_config)}/enter/{token}"
            print(f"Review it in your browser (Ctrl-C ends the demo): {link}", flush=True)
        else:
            log_page_url(listener, web_config)
    signal.signal(signal.SIGTERM, signal.default_int_handler)
    with suppress(KeyboardInterrupt):
        create_server(data_directory, web_config, listener, hub=hub, file_cameras=file_cameras).run(
            [listener]
        )


@click.command("serve")
@click.option("--listen", metavar="HOST:PORT", help="Where to serve.  [default: 127.0.0.1:8470]")
@config_option
@data_option
@database_option()
def run_web_server(
    listen: str | None, config: Path | None, data: Path, database: str | None
) -> None:
    """Serve the review page and the API for a data directory or a hub, without analysing cameras.

    For a hub, the data directory holds only the page's logins and certificate.
    """
    from shiftwatch.config.loading import load_config

    app_config = load_config(config)
    web_config = app_config.web
    web_config = web_config.model_copy(update={"listen": listen or web_config.listen})
    if not database:
        serve_directory(data, web_config, file_cameras=app_config.cameras)
        return
    from shiftwatch.hub.database import HubDatabase
    from shiftwatch.hub.retention import start_expiry_thread

    with HubDatabase(database) as hub:
        start_expiry_thread(hub)
        serve_directory(data, web_config, hub=hub)
