"""`shiftwatch record` and `shiftwatch collect`, which gather footage to train on."""

import logging
import os
from pathlib import Path
from typing import Any

import click

from shiftwatch.cli.options import PATH_TYPE, config_option, data_option
from shiftwatch.core.errors import UserError

log = logging.getLogger(__name__)


@click.command("record")
@click.argument("camera", metavar="CAMERA|URL")
@click.option(
    "--out",
    "output_directory",
    type=PATH_TYPE,
    required=True,
    metavar="DIR",
    help="Output directory.",
)
@click.option("--minutes", type=click.FloatRange(0.01, 7 * 24 * 60), default=10)
@click.option("--camera", "name", metavar="NAME", help="The name that `run` was given for URL.")
@config_option
@data_option
def record_footage(
    camera: str,
    output_directory: Path,
    minutes: float,
    name: str | None,
    config: Path | None,
    data: Path,
) -> None:
    """Save normal footage from a camera, with its privacy masks applied."""
    from shiftwatch.config.loading import load_config
    from shiftwatch.core.clock import Clock
    from shiftwatch.events.frame_renderer import FrameRenderer
    from shiftwatch.offline import recording
    from shiftwatch.offline.camera_settings import find_camera, load_stream_masks
    from shiftwatch.video.connection import CameraError
    from shiftwatch.video.reader import CameraReader

    app_config = load_config(config)
    names, camera_url = find_camera(app_config, camera)
    names = [name, *names] if name else names
    privacy_masks = load_stream_masks(data, app_config, names, camera_url)
    os.umask(0o077)
    output_directory.mkdir(parents=True, exist_ok=True)
    log.info(
        "%s: recording with %d privacy mask(s). Ctrl+C stops early", names[0], len(privacy_masks)
    )
    saved_paths: list[Path] = []
    reader = CameraReader(names[0], camera_url, Clock())
    try:
        recording.record_camera(
            reader, FrameRenderer(privacy_masks), output_directory, 60 * minutes, saved_paths.append
        )
    except CameraError as error:
        raise UserError(f"{camera_url}: {error}") from None
    finally:
        reader.stop()
        for path in saved_paths:
            print(path)
    if not saved_paths:
        raise UserError("no keyframe was received. Increase --minutes")


@click.command("collect")
@click.argument("output_directory", metavar="DIR", type=PATH_TYPE)
@click.option("--camera", multiple=True, metavar="NAME", help="Filter by camera.")
@click.option("--since", metavar="TIME", help="Such as 30d or 2027-01-31.")
@click.option("--until", metavar="TIME")
@data_option
def collect_training_data(output_directory: Path, data: Path, **filters: Any) -> None:
    """Copy reviewed events into a training directory: real ones by class, false ones as normal."""
    from sqlalchemy import select

    from shiftwatch.api import build_event_filter
    from shiftwatch.offline.training_export import write_training_directory
    from shiftwatch.store.database import Database
    from shiftwatch.store.queries import find_events
    from shiftwatch.store.schema import events

    event_filter = build_event_filter(kind="anomaly", verdict=("real", "false"), **filters)
    if output_directory.exists() and (
        output_directory.is_file() or any(output_directory.iterdir())
    ):
        raise UserError(
            f"{output_directory} is not empty and was not changed. Choose a new directory"
        )
    os.umask(0o077)
    with Database(data) as database, database.open_connection() as connection:
        stored_cameras = connection.scalars(select(events.c.camera).distinct()).all()
        if unknown_cameras := set(event_filter.cameras) - set(stored_cameras):
            raise UserError(
                f"camera '{min(unknown_cameras)}' has no events. "
                f"Cameras with events: {', '.join(stored_cameras) or 'none'}"
            )
        counts = write_training_directory(
            connection, data, find_events(connection, event_filter), output_directory
        )
    print(
        f"{output_directory} holds",
        ", ".join(f"{count} {label}" for label, count in counts.items()),
    )
