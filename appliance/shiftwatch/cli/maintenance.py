"""`shiftwatch check`, `backup` and `restore`."""

import os
import sys
from collections.abc import Iterator
from contextlib import suppress
from pathlib import Path
from typing import TYPE_CHECKING

import click

from shiftwatch.cli.options import PATH_TYPE, config_option, data_option
from shiftwatch.core.errors import UserError

if TYPE_CHECKING:
    from shiftwatch.store.database import Database


def _find_baseline_problems(database: Database) -> Iterator[str]:
    from shiftwatch.scoring.serialization import deserialize_baseline
    from shiftwatch.store.baselines import iterate_baselines

    with database.open_connection() as connection:
        for camera, data in iterate_baselines(connection):
            try:
                deserialize_baseline(data)
            except UserError as error:
                yield f"the baseline of '{camera}' cannot be loaded: {error}"


@click.command()
@config_option
@data_option
def check(config: Path | None, data: Path) -> None:
    """Verify the configuration, models, database and clips. Exits with 1 on damage."""
    from shiftwatch.alerts.factory import validate_receivers
    from shiftwatch.config.loading import load_config
    from shiftwatch.core.data_directory import DATABASE_FILE
    from shiftwatch.inference.bundle import load_bundle
    from shiftwatch.store.check import find_clip_problems, find_database_problems
    from shiftwatch.store.database import CorruptDatabaseError, Database

    settings = load_config(config)
    validate_receivers(settings.alerts)
    if config:
        print(f"Configuration: valid, with {len(settings.cameras)} cameras")
        for name, camera in settings.cameras.items():
            print(f"  {name}: {camera.parsed_url}")
    for bundle_directory in settings.bundle_directories:
        load_bundle(bundle_directory)
    print("Models: whole")
    if config and not (data / DATABASE_FILE).exists():
        print("Database: none yet")
        return
    try:
        with Database(data) as database:
            problems = find_database_problems(database)
            if not problems:
                problems = [*_find_baseline_problems(database), *find_clip_problems(database)]
    except CorruptDatabaseError as error:
        problems = [str(error)]
    print("Database and clips:", "\n  ".join(["DAMAGED", *problems]) if problems else "whole")
    sys.exit(1 if problems else 0)


@click.command()
@click.argument("target", metavar="DIRECTORY", type=PATH_TYPE)
@data_option
def backup(target: Path, data: Path) -> None:
    """Copy events, clips and baselines to a new DIRECTORY, even while the daemon runs."""
    from shiftwatch.ipc.control import DaemonNotRunningError, send_command
    from shiftwatch.store.backup import create_backup

    os.umask(0o077)
    with suppress(DaemonNotRunningError):
        send_command(data, "flush")  # otherwise the last minutes appear as a gap
    create_backup(data, target)
    print(f"Backed up to {target}")


@click.command()
@click.argument("source", metavar="DIRECTORY", type=PATH_TYPE)
@data_option
def restore(source: Path, data: Path) -> None:
    """Restore a backup. Stop the daemon first. The current database is kept."""
    from shiftwatch.store import backup

    os.umask(0o077)
    previous_path = backup.restore_backup(source, data)
    print(f"Restored to {data}")
    if previous_path:
        print(f"The previous database is kept as {previous_path.name}")
