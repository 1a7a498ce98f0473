"""Reads and writes the settings that are made on the review page.

SETTINGS_FILE is authoritative, so privacy masks survive the loss or replacement of the database.
The `cameras.overrides` column holds a copy, which is used for cameras that the file lacks.
"""

import json
import logging
import sqlite3
from collections.abc import Iterator, Mapping
from contextlib import closing, contextmanager, suppress
from pathlib import Path

from pydantic import BaseModel
from sqlalchemy import Connection, delete, insert, select, update
from sqlalchemy.exc import DBAPIError

from shiftwatch.config.stored import StoredCamera, StoredSettings, merge_overrides
from shiftwatch.core.data_directory import DATABASE_FILE, LOCK_FILE, lock_path, replace_file
from shiftwatch.core.errors import UserError
from shiftwatch.store.database import Database
from shiftwatch.store.schema import baselines, cameras

log = logging.getLogger(__name__)

SETTINGS_FILE = "camera-settings.json"


class SettingsConflictError(UserError):
    """A write was refused because it would overwrite settings that its author has not seen."""


def _read_database_copy(data_directory: Path) -> dict[str, StoredCamera] | None:
    """Returns None if the database is unreadable. Neither creates nor migrates it."""
    path = data_directory / DATABASE_FILE
    if not path.exists() or not path.stat().st_size:
        return {}
    stored_cameras = {}
    try:
        with closing(sqlite3.connect(f"{path.absolute().as_uri()}?mode=ro", uri=True)) as source:
            if not source.execute("SELECT 1 FROM sqlite_master").fetchone():
                return {}
            rows = source.execute("SELECT name, configured, overrides FROM cameras")
            for name, is_configured, overrides in rows:
                stored_cameras[name] = StoredCamera(
                    overrides=json.loads(overrides or "null"), is_configured=is_configured
                )
            with suppress(sqlite3.DatabaseError):
                for (name,) in source.execute("SELECT DISTINCT camera FROM baselines"):
                    stored_cameras.setdefault(name, StoredCamera())
    except sqlite3.DatabaseError, ValueError:
        return None
    return stored_cameras


def load_settings(data_directory: Path) -> StoredSettings:
    """Sets `were_masks_lost` if settings may have existed that can no longer be read."""
    database_cameras = _read_database_copy(data_directory)
    try:
        stored = StoredSettings.model_validate_json((data_directory / SETTINGS_FILE).read_bytes())
    except FileNotFoundError:
        # A daemon registers its cameras, so a database without any is not the one that it used.
        was_emptied = not database_cameras and (data_directory / LOCK_FILE).exists()
        stored = StoredSettings(were_masks_lost=database_cameras is None or was_emptied)
    except OSError, ValueError:
        stored = StoredSettings(were_masks_lost=True)
    for name, database_camera in (database_cameras or {}).items():
        camera = stored.cameras.setdefault(name, database_camera)
        if camera.overrides is None:
            camera.overrides = database_camera.overrides
    return stored


def _write_settings(data_directory: Path, stored: StoredSettings) -> None:
    """Replaces SETTINGS_FILE atomically, unless its content is unchanged."""
    path = data_directory / SETTINGS_FILE
    content = stored.model_dump_json(exclude_defaults=True).encode()
    with suppress(OSError):
        if path.read_bytes() == content:
            return
    replace_file(path, content)


@contextmanager
def edit_settings(data_directory: Path) -> Iterator[StoredSettings]:
    """Yields the settings under an exclusive lock, then saves them. Raises OSError."""
    with lock_path(data_directory):
        stored = load_settings(data_directory)
        yield stored
        _write_settings(data_directory, stored)


def initialize_settings(data_directory: Path) -> None:
    """Creates SETTINGS_FILE. Call it before the daemon lock is taken or the database replaced."""
    with edit_settings(data_directory):
        pass


def replace_settings(data_directory: Path, replacement: StoredSettings) -> None:
    with edit_settings(data_directory) as stored:
        for field_name, value in replacement:
            setattr(stored, field_name, value)


def save_overrides(
    database: Database, name: str, changes: BaseModel, expected_version: str | None
) -> str:
    """Saves the fields that are set in `changes`, and returns the new version.

    Raises SettingsConflictError if `expected_version` is stale, or if it is None and the write
    would remove a privacy mask.
    """
    changed_values = changes.model_dump(mode="json", exclude_unset=True)
    try:
        with edit_settings(database.directory) as stored:
            old_overrides = stored.get_overrides(name)
            new_overrides = old_overrides | changed_values
            if expected_version not in (None, stored.get_version(name)):
                raise SettingsConflictError(
                    f"the settings of '{name}' were changed elsewhere. Reload them and try again"
                )
            removes_mask = any(
                polygon not in new_overrides["privacy"]
                for polygon in old_overrides.get("privacy", [])
            )
            if removes_mask and expected_version is None:
                raise SettingsConflictError(
                    f"this would remove a privacy mask of '{name}'. Include the existing masks, "
                    "or send the current version of the settings"
                )
            stored.cameras.setdefault(name, StoredCamera()).overrides = new_overrides
    except OSError as error:
        raise UserError(f"cannot save {SETTINGS_FILE}: {error.strerror}") from None
    try:
        with database.begin_transaction() as connection:
            copy_overrides_to_database(connection, database.directory)
    except DBAPIError as error:
        log.warning("the settings of '%s' are saved, but not in the database: %s", name, error.orig)
    return stored.get_version(name)


def confirm_masks(data_directory: Path, name: str) -> None:
    """Records that the camera's privacy masks are complete, which releases its images."""
    with edit_settings(data_directory) as stored:
        stored.cameras.setdefault(name, StoredCamera()).are_masks_confirmed = True


def merge_settings(source_directory: Path, target_directory: Path) -> None:
    """Adds the source's settings to the target's. No privacy mask of either is dropped."""
    source = load_settings(source_directory)
    with edit_settings(target_directory) as target:
        target.were_masks_lost |= source.were_masks_lost
        for section, items in source.sections.items():
            target.sections[section] = items | target.sections.get(section, {})
        target.detached_streams = source.detached_streams | target.detached_streams
        names_by_stream = {
            camera.stream_id: name for name, camera in target.cameras.items() if camera.stream_id
        }
        for source_name, source_camera in source.cameras.items():
            target.cameras.setdefault(source_name, source_camera)
            current_name = names_by_stream.get(source_camera.stream_id or "", source_name)
            camera = target.cameras[current_name]
            if source_camera.overrides:
                camera.overrides = merge_overrides(camera.overrides or {}, source_camera.overrides)
            camera.stream_id = camera.stream_id or source_camera.stream_id
            if camera.are_masks_confirmed is None and source.is_withheld(source_name):
                camera.are_masks_confirmed = False


def copy_overrides_to_database(connection: Connection, data_directory: Path) -> None:
    for name, camera in load_settings(data_directory).cameras.items():
        if camera.overrides is None:
            continue
        statement = update(cameras).filter_by(name=name).values(overrides=camera.overrides)
        if not connection.execute(statement).rowcount:
            connection.execute(
                insert(cameras).values(name=name, configured=False, overrides=camera.overrides)
            )


def copy_baselines(connection: Connection, previous_names: Mapping[str, str]) -> None:
    """Gives each renamed camera the baselines of its previous name. Names may be swapped."""
    rows = [
        {**row, "camera": name}
        for name, previous_name in previous_names.items()
        for row in connection.execute(select(baselines).filter_by(camera=previous_name)).mappings()
    ]
    # A camera whose previous name has no baseline keeps its own, unless that has just moved.
    replaced_names = {row["camera"] for row in rows}
    replaced_names |= previous_names.keys() & previous_names.values()
    connection.execute(delete(baselines).where(baselines.c.camera.in_(replaced_names)))
    if rows:
        connection.execute(insert(baselines), rows)
