"""`shiftwatch users` and `shiftwatch tokens`."""

import logging
import sys
from pathlib import Path

import click

from shiftwatch.cli.audit import record_command
from shiftwatch.cli.options import data_option

log = logging.getLogger(__name__)

_ROLES = click.Choice(["viewer", "admin"])
_ROLE_HELP = "A viewer has read-only access."


_cameras_option = click.option(
    "--camera", "cameras", multiple=True, metavar="NAME", help="Limit a viewer to these cameras."
)


def _read_password() -> str:
    """Not an argument, because every local user can read command lines."""
    if sys.stdin.isatty():
        return str(click.prompt("Password", hide_input=True, confirmation_prompt=True, err=True))
    return sys.stdin.readline(1000).rstrip("\r\n")


@click.group()
def users() -> None:
    """Manage who can log in to the review page."""


@users.command("add")
@click.argument("name")
@click.option(
    "--role",
    type=_ROLES,
    show_default="admin for the first user, then viewer",
    help=_ROLE_HELP,
)
@_cameras_option
@data_option
def add_user(name: str, role: str | None, cameras: tuple[str, ...], data: Path) -> None:
    """Add a user. The password is asked for, or read from standard input."""
    from shiftwatch.store import access
    from shiftwatch.store.database import Database

    with Database(data, create=True) as database:
        with database.open_connection() as connection:
            role = role or ("viewer" if cameras or access.list_users(connection) else "admin")
        access.add_user(database, name, _read_password(), role, cameras)
        record_command(data, "added user", detail=f"{name}, {role}")
        log.info("Added %s as %s.", name, role)
        access.log_initial_password_path(database)


@users.command("password")
@click.argument("name")
@data_option
def set_password(name: str, data: Path) -> None:
    """Set a user's password, from a prompt or standard input, and log the user out."""
    from shiftwatch.store import access
    from shiftwatch.store.database import Database

    with Database(data) as database:
        with database.open_connection() as connection:
            needs_admin = access.accepts_initial_password(connection)
        if needs_admin and name == access.INITIAL_USER:
            access.add_user(database, name, _read_password(), "admin")
        else:
            access.change_user(database, name, _read_password())
    record_command(data, "changed password", detail=name)


@users.command("limit")
@click.argument("name")
@_cameras_option
@data_option
def limit_user(name: str, cameras: tuple[str, ...], data: Path) -> None:
    """Limit a viewer to some cameras. Without --camera, allow all."""
    from shiftwatch.store import access
    from shiftwatch.store.database import Database

    with Database(data) as database:
        access.set_user_access(database, name, None, cameras)
    record_command(data, "changed user", detail=f"{name}: {', '.join(cameras) or 'every camera'}")


@users.command("remove")
@click.argument("name")
@data_option
def remove_user(name: str, data: Path) -> None:
    """Remove a user, who is logged out at once."""
    from shiftwatch.store import access
    from shiftwatch.store.database import Database

    with Database(data) as database:
        access.change_user(database, name, None)
        record_command(data, "removed user", detail=name)
        access.log_initial_password_path(database)


@users.command("list")
@data_option
def list_users(data: Path) -> None:
    """List the users and their roles."""
    from shiftwatch.cli.output import print_table
    from shiftwatch.store import access
    from shiftwatch.store.database import Database

    with Database(data) as database, database.open_connection() as connection:
        rows = [
            (user.name, user.role, ", ".join(user.cameras) or "all")
            for user in access.list_users(connection)
        ]
    print_table(("NAME", "ROLE", "CAMERAS"), rows)


@click.group()
def tokens() -> None:
    """Manage the tokens with which programs use the API."""


@tokens.command("add")
@click.argument("name")
@click.option("--role", type=_ROLES, default="viewer", help=_ROLE_HELP)
@_cameras_option
@data_option
def add_token(name: str, role: str, cameras: tuple[str, ...], data: Path) -> None:
    """Create a token and print it. It cannot be shown again."""
    from shiftwatch.store import access
    from shiftwatch.store.database import Database

    with Database(data, create=True) as database:
        print(access.issue_token(database, "api", access.Principal(name, role, cameras)))
    record_command(data, "added token", detail=f"{name}, {role}")


@tokens.command("revoke")
@click.argument("name")
@data_option
def revoke_token(name: str, data: Path) -> None:
    """Revoke a token at once."""
    from shiftwatch.store import access
    from shiftwatch.store.database import Database

    with Database(data) as database, database.begin_transaction() as connection:
        access.revoke_token(connection, name)
    record_command(data, "revoked token", detail=name)


@tokens.command("list")
@data_option
def list_tokens(data: Path) -> None:
    """List the tokens' names and roles."""
    from shiftwatch.cli.output import print_table
    from shiftwatch.core.clock import format_local_time
    from shiftwatch.store import access
    from shiftwatch.store.database import Database

    with Database(data) as database, database.open_connection() as connection:
        rows = [
            (name, role, format_local_time(created_at))
            for name, role, created_at in access.list_tokens(connection)
        ]
    print_table(("NAME", "ROLE", "MADE"), rows)
