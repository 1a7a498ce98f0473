"""Usage: `first_user.py hash|add`, with one line on standard input.

`hash` prints a password's hash, when the image is built. `add` creates the first user with that
hash, at the first boot.
"""

import pwd
import sys
from pathlib import Path

from sqlalchemy import insert

from shiftwatch.cli.installed import SERVICE_ENVIRONMENT, SERVICE_USER, switch_user
from shiftwatch.core.errors import UserError
from shiftwatch.store import access
from shiftwatch.store.database import Database
from shiftwatch.store.schema import users


def print_password_hash(password: str) -> None:
    try:
        print(access.hash_password(password))
    except UserError as error:
        print(f"Error: --password-file: {error}", file=sys.stderr)
        sys.exit(2)


def add_initial_user(password_hash: str) -> None:
    switch_user(pwd.getpwnam(SERVICE_USER), keep_dac_override=False)
    with (
        Database(Path(SERVICE_ENVIRONMENT["SHIFTWATCH_DATA"]), create=True) as database,
        database.begin_transaction() as connection,
    ):
        if not access.list_users(connection):
            user = {"name": access.INITIAL_USER, "role": "admin", "password_hash": password_hash}
            connection.execute(insert(users).values(user))


if __name__ == "__main__":
    action = {"hash": print_password_hash, "add": add_initial_user}[sys.argv[1]]
    action(sys.stdin.readline(1000).rstrip("\r\n").removeprefix("\ufeff"))
