"""`shiftwatch arm`, `disarm` and `snooze`."""

import time
from pathlib import Path
from typing import TYPE_CHECKING

import click

from shiftwatch.cli.options import data_option
from shiftwatch.core.clock import format_local_time
from shiftwatch.core.errors import UserError

if TYPE_CHECKING:
    from shiftwatch.store.arming import ArmingState

_camera_option = click.option("--camera", metavar="NAME", help="By default, every camera.")


def _change_arming(
    data: Path,
    camera: str | None,
    state: ArmingState,
    duration_s: float = 0,
) -> None:
    from shiftwatch.cli.cameras import normalize_camera_name
    from shiftwatch.cli.status_report import read_status
    from shiftwatch.store.arming import set_arming

    names = [status["name"] for status in read_status(data)["cameras"]]
    if camera is not None and (camera := normalize_camera_name(camera)) not in names:
        remedy = f"Use: {', '.join(names)}" if names else "Run the daemon once, or omit --camera"
        raise UserError(f"no camera named '{camera}' has been watched. {remedy}")
    set_arming(data, camera, state, duration_s)
    end_time = format_local_time(time.time() + duration_s)
    until = f" until {end_time}" if duration_s else ""
    print(f"{camera or 'Every camera'} is {state}{until}.")


@click.command("arm")
@_camera_option
@data_option
def arm_cameras(camera: str | None, data: Path) -> None:
    """Send alerts for anomalies and rules again."""
    _change_arming(data, camera, "armed")


@click.command("disarm")
@_camera_option
@data_option
def disarm_cameras(camera: str | None, data: Path) -> None:
    """Stop the alerts for anomalies and rules. Events are still stored."""
    _change_arming(data, camera, "disarmed")


@click.command("snooze")
@click.argument("duration")
@_camera_option
@data_option
def snooze_cameras(duration: str, camera: str | None, data: Path) -> None:
    """Disarm for a DURATION such as 30m, 2h or 1d."""
    from shiftwatch.core.time_text import parse_duration

    _change_arming(data, camera, "snoozed", parse_duration(duration))
