"""`shiftwatch alerts`."""

from pathlib import Path

import click

from shiftwatch.cli.options import config_option, data_option
from shiftwatch.core.errors import UserError


@click.group()
def alerts() -> None:
    """Test the receivers of alerts, and see what waits for them."""


@alerts.command("test")
@click.argument("names", metavar="[RECEIVER]...", nargs=-1)
@config_option
@data_option
def test_receivers(names: tuple[str, ...], config: Path | None, data: Path) -> None:
    """Send a test alert to every receiver, or to those named. It needs no daemon."""
    from shiftwatch.alerts.channel import DeliveryError
    from shiftwatch.alerts.probe import send_test_alert
    from shiftwatch.config.loading import load_config
    from shiftwatch.config.stored import resolve_config
    from shiftwatch.core.redaction import redact_secrets
    from shiftwatch.store.settings import load_settings

    file_config = resolve_config(load_config(config), load_settings(data))
    receivers = file_config.alerts.receivers
    if not receivers:
        raise UserError("no receiver is configured. Give --config FILE with an `alerts` section")
    if unknown_names := set(names) - set(receivers):
        raise UserError(f"there is no receiver '{min(unknown_names)}'. Use: {', '.join(receivers)}")
    failed_names = []
    for name in names or receivers:
        try:
            send_test_alert(receivers[name], file_config.site)
            print(f"{name}: delivered")
        except DeliveryError as error:
            print(redact_secrets(f"{name}: {error}"))
            failed_names.append(name)
    if failed_names:
        raise UserError(f"the test alert did not reach {', '.join(failed_names)}")


@alerts.command("status")
@data_option
def print_pending_counts(data: Path) -> None:
    """Show how many alerts wait for each receiver."""
    from shiftwatch.cli.output import print_table
    from shiftwatch.store.database import Database
    from shiftwatch.store.outbox import count_pending_messages

    with Database(data) as database, database.open_connection() as connection:
        counts = count_pending_messages(connection)
    if counts:
        print_table(("RECEIVER", "WAITING"), counts.items())
    else:
        print("No alerts are waiting.")
