"""`shiftwatch status`."""

import json
from pathlib import Path
from typing import Any

import click

from shiftwatch.cli.options import data_option, database_option


def _print_hub_status(status: dict[str, Any]) -> None:
    from shiftwatch.cli.output import print_table

    if not status["sites"]:
        print("No gateways yet. `shiftwatch hub enrol SITE` adds one.")
        return
    site_rows = [(site["name"], site["summary"], site["problem"] or "") for site in status["sites"]]
    print_table(("SITE", "GATEWAY", ""), site_rows)
    keys = ("site", "name", "state", "frames_analysed", "frames_dropped")
    if rows := [[*map(camera.get, keys), camera["detail"] or ""] for camera in status["cameras"]]:
        print()
        print_table(("SITE", "CAMERA", "STATE", "ANALYSED", "DROPPED", ""), rows)


def _read_hub_status(url: str, sites: tuple[str, ...]) -> dict[str, Any]:
    from shiftwatch.api import build_event_filter
    from shiftwatch.hub.database import HubDatabase
    from shiftwatch.store.sites import get_hub_status

    with HubDatabase(url) as hub, hub.open_connection() as connection:
        return get_hub_status(connection, build_event_filter(site=sites).sites)


@click.command("status")
@click.option("--format", "output_format", type=click.Choice(["table", "json"]), default="table")
@click.option("--site", multiple=True, metavar="NAME", help="Only this site, at a hub.")
@data_option
@database_option()
def show_status(
    output_format: str, site: tuple[str, ...], data: Path, database: str | None
) -> None:
    """Show each camera's state and counters, and at a hub each gateway's."""
    from shiftwatch.cli.status_report import print_device_status, read_status

    if site and not database:
        raise click.UsageError("only a hub has sites to choose from. Name one with --database")
    status = _read_hub_status(database, site) if database else read_status(data)
    if output_format == "json":
        print(json.dumps(status, indent=2))
    elif database:
        _print_hub_status(status)
    else:
        print_device_status(status)
