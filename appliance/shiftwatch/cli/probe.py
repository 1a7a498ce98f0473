"""`shiftwatch probe`."""

from pathlib import Path

import click

from shiftwatch.cli.options import config_option
from shiftwatch.core.errors import UserError


@click.command()
@click.argument("url")
@click.option(
    "--seconds", type=click.FloatRange(3, 300), default=5, help="How long to read the stream."
)
@config_option
def probe(url: str, seconds: float, config: Path | None) -> None:
    """Report a camera's stream format, or why the connection fails.

    With --config, URL may be a camera's name.
    """
    from shiftwatch.config.loading import load_config
    from shiftwatch.offline.camera_settings import find_camera
    from shiftwatch.video.connection import CameraError
    from shiftwatch.video.probe import probe_camera

    _, camera_url = find_camera(load_config(config), url)
    try:
        print(*probe_camera(camera_url, seconds), sep="\n")
    except CameraError as error:
        raise UserError(f"{camera_url}: {error}") from None
