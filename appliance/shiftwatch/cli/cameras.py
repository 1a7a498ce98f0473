"""`shiftwatch cameras`."""

import os
from contextlib import suppress
from pathlib import Path

import click

from shiftwatch.cli.audit import record_command
from shiftwatch.cli.options import config_option, data_option
from shiftwatch.core.errors import UserError
from shiftwatch.ipc.control import DaemonNotRunningError, send_command


def normalize_camera_name(name: str) -> str:
    from shiftwatch.config.base import normalize_name

    try:
        return normalize_name(name)
    except ValueError as error:
        raise UserError(str(error)) from None


@click.group()
def cameras() -> None:
    """Confirm and apply a camera's privacy masks, and correct what it has learnt."""


@cameras.command("confirm-masks")
@click.argument("name")
@data_option
def confirm_masks(name: str, data: Path) -> None:
    """Confirm that the camera's privacy masks are complete, which releases withheld images."""
    from shiftwatch.store import settings

    name = normalize_camera_name(name)
    stored = settings.load_settings(data)
    if not stored.is_withheld(name) and name not in stored.cameras:
        raise UserError(f"there is no camera named '{name}' in {data}")
    settings.confirm_masks(data, name)
    record_command(data, "confirmed masks", name)
    with suppress(DaemonNotRunningError):
        send_command(data, "apply_settings")
    mask_count = len(stored.list_privacy_masks(name))
    print(f"{name}: confirmed with {mask_count} privacy mask(s).")


@cameras.command("apply-masks")
@click.argument("name")
@config_option
@data_option
def apply_masks(name: str, config: Path | None, data: Path) -> None:
    """Black out the camera's privacy masks in its stored frames and clips. It cannot be undone."""
    from shiftwatch.config.loading import load_config
    from shiftwatch.offline.camera_settings import load_event_masks
    from shiftwatch.offline.stored_masks import apply_masks_to_events
    from shiftwatch.store.database import Database

    name = normalize_camera_name(name)
    os.umask(0o077)
    with Database(data) as database:
        names, polygons = load_event_masks(data, load_config(config), name)
        if not polygons:
            raise UserError(f"'{name}' has no privacy mask. Draw one, or give --config FILE")
        masked_count, failed_count = apply_masks_to_events(database, names, polygons)
    record_command(data, "applied masks", name, f"{masked_count} event(s)")
    print(f"{name}: masked {masked_count} event(s). Copies on a hub and in backups are unchanged.")
    if failed_count:
        raise UserError(f"{failed_count} event(s) are not masked. Try again, or delete them")


@cameras.command("accept-view")
@click.argument("name")
@data_option
def accept_view(name: str, data: Path) -> None:
    """Accept the new view of a camera that was turned, which ends its tamper event."""
    send_command(data, "accept_view", camera=normalize_camera_name(name))
    record_command(data, "accepted view", name)


@cameras.command("undo-adaptation")
@click.argument("name")
@data_option
def undo_adaptation(name: str, data: Path) -> None:
    """Discard what the camera has learnt from repeated alarms."""
    send_command(data, "undo_adaptation", camera=normalize_camera_name(name))
    record_command(data, "undid adaptation", name)
