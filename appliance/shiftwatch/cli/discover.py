"""`shiftwatch discover`."""

import sys

import click

from shiftwatch.cli.options import format_option


@click.command("discover")
@click.option("--host", metavar="ADDRESS", help="Ask this address alone, as on another network.")
@format_option
def discover_cameras(host: str | None, output_format: str) -> None:
    """List the ONVIF cameras on the local network."""
    from dataclasses import asdict, astuple

    from shiftwatch.cli.output import print_json_array, print_table
    from shiftwatch.core.csv_output import write_csv
    from shiftwatch.discovery.probing import MULTICAST_ADDRESS, discover_devices

    devices = discover_devices((host, MULTICAST_ADDRESS[1]) if host else MULTICAST_ADDRESS)
    if output_format == "json":
        print_json_array(map(asdict, devices))
    elif output_format == "csv":
        write_csv(map(asdict, devices), ("host", "name", "model", "service_url"), sys.stdout)
    elif devices:
        print_table(("HOST", "NAME", "MODEL", "ONVIF SERVICE"), map(astuple, devices))
    else:
        print("No camera answered. Turn on ONVIF in the camera's own settings, or try --host.")
