"""Event filter options, shared by `events list` and `events export`."""

from collections.abc import Callable
from typing import get_args

import click

from shiftwatch.core.records import EventKind, ObjectClass

_VERDICTS = ["real", "false", "none"]
_OPTIONS = (
    click.option("--site", multiple=True, metavar="NAME", help="Filter by site, on a hub."),
    click.option("--camera", multiple=True, metavar="NAME", help="Filter by camera."),
    click.option("--since", metavar="TIME", help="Such as 2h, yesterday or 2027-01-31T22:00."),
    click.option("--until", metavar="TIME", help="A date without a time means 00:00."),
    click.option("--kind", multiple=True, type=click.Choice(get_args(EventKind))),
    click.option("--label", multiple=True, help="Such as fast, presence or fight."),
    click.option("--object", multiple=True, type=click.Choice(get_args(ObjectClass))),
    click.option("--zone", multiple=True, metavar="NAME", help="Filter by zone."),
    click.option("--rule", multiple=True, metavar="NAME", help="Filter by rule."),
    click.option("--min-score", type=float, help="1 is the alarm level."),
    click.option(
        "--verdict", multiple=True, type=click.Choice(_VERDICTS), help="`none` is unreviewed."
    ),
    click.option("--class", "verdict_label", multiple=True, help="A class that a review gave."),
    click.option("--suppressed/--unsuppressed", default=None, help="Filter by suppression."),
    click.option("--pinned/--unpinned", default=None, help="Filter by the pinned flag."),
)


def filter_options(command: Callable[..., None]) -> Callable[..., None]:
    """Add the options whose values are the arguments of `shiftwatch.api.build_event_filter`."""
    for option in reversed(_OPTIONS):
        command = option(command)
    return command
