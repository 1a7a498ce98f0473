"""`shiftwatch hub`."""

import logging
import math
import socket
from typing import TYPE_CHECKING
from urllib.parse import quote

import click

from shiftwatch.cli.options import database_option
from shiftwatch.core.errors import UserError

if TYPE_CHECKING:
    from shiftwatch.config.hub import HubAddress

log = logging.getLogger(__name__)

_hub_option = database_option(required=True)


def _build_gateway_location(address: HubAddress, host: str | None, ca_file: str | None) -> str:
    """Returns the part of a gateway's hub URL that follows the credentials."""
    from shiftwatch.config.hub import parse_hub_url

    if not host:
        hostname = socket.gethostname() if address.is_local else address.host
        host = f"[{hostname}]:{address.port}" if ":" in hostname else f"{hostname}:{address.port}"
    location = f"{host}/{quote(address.database, safe='')}"
    if ca_file:
        location += f"?sslrootcert={quote(ca_file)}"
    try:
        is_valid = parse_hub_url(f"postgresql://{location}").database == address.database
    except ValueError:
        is_valid = False
    if not is_valid or " " in location:
        raise UserError("give --host as HOST or HOST:PORT, and --ca-file as an absolute path")
    return location


@click.group()
def hub() -> None:
    """Keep the events of many gateways in one PostgreSQL database."""


@hub.command("init")
@click.option(
    "--days",
    type=click.FloatRange(0, 36_500, min_open=True),
    help="How long the hub keeps events.  [default: as before; at first 90]",
)
@_hub_option
def initialize_hub(days: float | None, database: str) -> None:
    """Set up the hub, or upgrade it. It is safe to repeat."""
    from shiftwatch.hub.database import HubDatabase
    from shiftwatch.hub.retention import update_retention_days

    if days and math.isnan(days):
        raise UserError("--days must be a number, such as 90")
    with HubDatabase(database, initialize=True) as store:
        retention_days = update_retention_days(store, days)
    print(f"Ready: {store.address} keeps events for {retention_days:g} days.")


@hub.command("enrol")
@click.argument("site")
@click.option(
    "--host",
    metavar="HOST[:PORT]",
    envvar="SHIFTWATCH_HUB_HOST",
    help="The hub as the gateway reaches it.  [default: the URL's host, or this machine's name]",
)
@click.option("--ca-file", metavar="PATH", help="Where the gateway keeps the hub's certificate.")
@_hub_option
def enrol_site(site: str, host: str | None, ca_file: str | None, database: str) -> None:
    """Make a login for the gateway of SITE, and print the line for its configuration, once."""
    from shiftwatch.hub import gateways
    from shiftwatch.hub.database import HubDatabase

    with HubDatabase(database) as store:
        location = _build_gateway_location(store.address, host, ca_file)
        role, password = gateways.enrol_gateway(store, site)
    log.info("Add this line to the gateway's configuration. It cannot be shown again.")
    print(f"hub: postgresql://{role}:{password}@{location}")


@hub.command("revoke")
@click.argument("site")
@_hub_option
def revoke_site(site: str, database: str) -> None:
    """Disable the login of SITE's gateway immediately. Its events are kept."""
    from shiftwatch.hub import gateways
    from shiftwatch.hub.database import HubDatabase

    with HubDatabase(database) as store:
        gateways.revoke_gateway(store, site)
    print(f"Revoked {site}. Its events stay.")


@hub.command("expire")
@_hub_option
def expire_events(database: str) -> None:
    """Delete the events older than the retention period. `serve` does this every hour."""
    from shiftwatch.hub import retention
    from shiftwatch.hub.database import HubDatabase

    with HubDatabase(database) as store:
        print(f"Events deleted: {retention.expire_events(store)}")
