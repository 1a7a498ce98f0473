"""`shiftwatch audit`, and the recording of other commands in the audit log."""

import sys
from itertools import islice
from pathlib import Path

import click

from shiftwatch.cli.options import data_option, format_option
from shiftwatch.core.errors import UserError


def record_command(data: Path, action: str, camera: str = "", detail: str = "") -> None:
    from shiftwatch.store.audit import record_action

    if data.is_dir():  # a command that reads a hub needs no data directory
        record_action(data, None, action, camera, detail)


@click.command("audit")
@click.option(
    "--limit", type=click.IntRange(1, 2**62), default=100, help="Maximum number of entries."
)
@format_option
@data_option
def print_audit_log(limit: int, output_format: str, data: Path) -> None:
    """Show who logged in, disarmed, changed a setting, reviewed or exported, newest first."""
    from datetime import datetime

    from shiftwatch.cli.output import print_json_array, print_table
    from shiftwatch.core.clock import format_local_time
    from shiftwatch.core.csv_output import write_csv
    from shiftwatch.store.audit import AUDIT_FIELDS, read_entries

    if not data.is_dir():
        raise UserError(f"{data} does not exist. Name the data directory with --data")
    entries = islice(read_entries(data), limit)
    if output_format == "json":
        print_json_array(entries)
    elif output_format == "csv":
        write_csv(entries, AUDIT_FIELDS, sys.stdout)
    else:
        rows = (
            (format_local_time(datetime.fromisoformat(time).timestamp()), *values)
            for time, *values in map(dict.values, entries)
        )
        print_table([name.upper() for name in AUDIT_FIELDS], rows)
