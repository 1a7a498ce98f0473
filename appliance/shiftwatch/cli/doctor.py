"""`shiftwatch doctor`."""

from pathlib import Path

import click

from shiftwatch.cli.options import config_option, data_option, models_option


@click.command("doctor")
@config_option
@models_option
@data_option
def run_doctor(config: Path | None, models: Path | None, data: Path) -> None:
    """Test this machine, and print a report to paste into a bug report.

    Exits with 1 if it finds a problem.
    """
    from shiftwatch.diagnostics.doctor import Doctor

    diagnostics = Doctor()
    diagnostics.run_checks(config, models, data)
    click.echo()
    for problem in diagnostics.problems:
        click.echo(f"Problem: {problem.cause}\n Remedy: {problem.remedy}")
    if diagnostics.problems:
        raise click.exceptions.Exit(1)
    click.echo("No problems found.")
