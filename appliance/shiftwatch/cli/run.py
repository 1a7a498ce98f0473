"""`shiftwatch run`."""

import faulthandler
import logging
import os
import queue
import signal
import sys
from functools import partial
from pathlib import Path
from typing import TYPE_CHECKING

import click

from shiftwatch.cli.options import config_option, data_option, models_option
from shiftwatch.core.errors import UserError
from shiftwatch.core.memory import freeze_startup_objects, use_single_arena

if TYPE_CHECKING:
    from shiftwatch.config.schema import Config
    from shiftwatch.daemon.service import Daemon

log = logging.getLogger(__name__)

TICK_INTERVAL_S = 1.0


def _load_run_config(
    path: Path | None, urls: tuple[str, ...], names: tuple[str, ...], models: Path | None
) -> Config:
    from shiftwatch.config.arguments import add_url_cameras
    from shiftwatch.config.loading import load_config

    if names and len(names) != len(urls):
        raise UserError("give one --camera NAME for each URL, in the same order")
    config = add_url_cameras(load_config(path), urls, names)
    return config.map_bundle_directories(lambda directory: models or directory)


def _raise_if_all_logins_refused(daemon: Daemon) -> None:
    statuses = daemon.list_camera_statuses()
    if all(
        status["is_login_refused"] and not status["connections"] and status["detail"]
        for status in statuses
    ):
        names = ", ".join(status["name"] for status in statuses)
        raise UserError(f"{names}: {statuses[0]['detail']}")


@click.command()
@click.argument("urls", metavar="[URL]...", nargs=-1)
@config_option
@click.option("--camera", "names", multiple=True, metavar="NAME", help="A name for each URL.")
@click.option("--listen", metavar="HOST:PORT", help="The review page.  [default: 127.0.0.1:8470]")
@data_option
@models_option
def run(
    urls: tuple[str, ...],
    config: Path | None,
    names: tuple[str, ...],
    listen: str | None,
    data: Path,
    models: Path | None,
) -> None:
    """Watch cameras until stopped. With none, add them on the review page.

    SIGHUP reloads the configuration.
    """
    signals: queue.SimpleQueue[int] = queue.SimpleQueue()  # Reentrant, so safe in a handler.
    for signal_number in (signal.SIGTERM, signal.SIGINT, signal.SIGHUP):
        signal.signal(signal_number, lambda number, _: signals.put(number))
    os.umask(0o077)
    use_single_arena()
    faulthandler.enable()  # Prints a traceback if a native library crashes.

    from shiftwatch.core.clock import Clock
    from shiftwatch.daemon.extensions import list_extensions
    from shiftwatch.daemon.service import Daemon

    load_config = partial(_load_run_config, config, urls, names, models)
    with Daemon(data, load_config, Clock(), list_extensions(listen)) as daemon:
        freeze_startup_objects()
        while True:
            daemon.tick()
            # A service keeps retrying; an interactive run reports the error.
            if urls and not config:
                _raise_if_all_logins_refused(daemon)
            try:
                signal_number = signal.Signals(signals.get(timeout=TICK_INTERVAL_S))
            except queue.Empty:
                continue
            if signal_number != signal.SIGHUP:
                break
            try:
                daemon.reload_config()
            except UserError as error:
                log.error("the old configuration stays in use: %s", error)
    # A reader thread may be blocked inside FFmpeg, where Python cannot interrupt it.
    sys.stderr.flush()
    os._exit(1 if daemon.has_lost_writes else 0)
