"""Users, their sessions, and API tokens."""

import hashlib
import json
import logging
import os
import secrets
import sqlite3
import time
from collections.abc import Iterable
from contextlib import closing, suppress
from dataclasses import dataclass
from functools import cache
from pathlib import Path
from typing import Any, Literal

from argon2 import PasswordHasher
from argon2.exceptions import VerificationError
from sqlalchemy import Connection, delete, insert, or_, select, update

from shiftwatch.config.base import normalize_name
from shiftwatch.core.data_directory import DATABASE_FILE
from shiftwatch.core.errors import UserError
from shiftwatch.store.database import Database
from shiftwatch.store.schema import site, tokens, users

log = logging.getLogger(__name__)

TokenKind = Literal["api", "session", "link"]
LIFETIME_S: dict[TokenKind, float] = {"session": 30 * 86_400, "link": 3600}
INITIAL_USER, INITIAL_PASSWORD_FILE = "admin", "initial-password"
REVOCATION_FILE = "revoked-credentials"
"""Digests of revoked tokens and retired password hashes. It outlives the database."""
MIN_PASSWORD_LENGTH, MAX_PASSWORD_LENGTH = 8, 256

# The library's default needs 64 MB per attempt, a quarter of the daemon's memory budget.
_HASHER = PasswordHasher(time_cost=2, memory_cost=19 * 1024, parallelism=1)


@dataclass(frozen=True, slots=True)
class Principal:
    name: str
    role: str
    cameras: tuple[str, ...] = ()
    """A viewer sees only these. If it is empty, every camera."""

    def can_view(self, camera: str) -> bool:
        return not self.cameras or camera in self.cameras

    @property
    def is_admin(self) -> bool:
        return self.role == "admin"


def _validate_name(name: str) -> str:
    try:
        return normalize_name(name)
    except ValueError as error:
        raise UserError(str(error)) from None


def _build_principal(name: str, role: str, cameras: str | None) -> Principal:
    return Principal(name, role, tuple(json.loads(cameras or "[]")))


def _build_access_columns(role: str, cameras: Iterable[str]) -> dict[str, str | None]:
    names = sorted(set(map(_validate_name, cameras)))
    if names and role == "admin":
        raise UserError("an admin sees every camera. Only a viewer can be limited to some")
    return {"role": role, "cameras": json.dumps(names) if names else None}


def _open_private(path: str, flags: int) -> int:
    return os.open(path, flags, 0o600)


def _compute_digest(secret: str) -> str:
    """For values with too much entropy to need a slow hash, such as 256-bit tokens."""
    return hashlib.sha256(secret.encode()).hexdigest()


def _record_revocations(connection: Connection, credentials: Iterable[str]) -> None:
    """`credentials` are values of `users.password_hash` or `tokens.digest`."""
    database_path = connection.exec_driver_sql("PRAGMA database_list").all()[0].file
    path = Path(database_path).with_name(REVOCATION_FILE)
    try:
        with open(path, "a", opener=_open_private) as file:
            file.writelines(f"\n{_compute_digest(credential)}" for credential in credentials)
            file.flush()
            os.fsync(file.fileno())
    except OSError as error:  # A full disk must not prevent the revocation itself.
        log.warning("cannot write %s: %s", path, error.strerror)


def list_users(connection: Connection) -> list[Principal]:
    rows = connection.execute(
        select(users.c.name, users.c.role, users.c.cameras).order_by(users.c.name)
    )
    return [_build_principal(*row) for row in rows]


def accepts_initial_password(connection: Connection) -> bool:
    """Returns whether there is no admin, and the name INITIAL_USER is free."""
    return not any(user.is_admin or user.name == INITIAL_USER for user in list_users(connection))


def _require_admin_access(connection: Connection) -> None:
    has_admin = any(user.is_admin for user in list_users(connection))
    if not has_admin and not accepts_initial_password(connection):
        raise UserError(
            f"this would leave no admin, while '{INITIAL_USER}' is a viewer. "
            "First run: shiftwatch users add NAME --role admin"
        )


def _read_initial_password(database: Database) -> str:
    path = database.directory / INITIAL_PASSWORD_FILE
    return path.read_text().strip() if path.exists() else ""


def create_initial_password(database: Database) -> Path | None:
    """If there is no admin, returns the path of a file with a password for INITIAL_USER."""
    with database.open_connection() as connection:
        if not accepts_initial_password(connection):
            return None
    path = database.directory / INITIAL_PASSWORD_FILE
    if not _read_initial_password(database):
        with open(path, "w", opener=_open_private) as file:
            print(secrets.token_urlsafe(15), file=file)
    return path


def log_initial_password_path(database: Database) -> None:
    if path := create_initial_password(database):
        log.info("log in to the review page as %s, with the password in %s", INITIAL_USER, path)


def hash_password(password: str) -> str:
    has_valid_length = MIN_PASSWORD_LENGTH <= len(password) <= MAX_PASSWORD_LENGTH
    if not has_valid_length or not password.isprintable():
        raise UserError(
            f"a password needs {MIN_PASSWORD_LENGTH} to {MAX_PASSWORD_LENGTH} printable characters"
        )
    return _HASHER.hash(password)


def add_user(
    database: Database, name: str, password: str, role: str, cameras: Iterable[str] = ()
) -> None:
    name = _validate_name(name)
    password_hash = hash_password(password)
    with database.begin_transaction() as connection:
        if any(user.name == name for user in list_users(connection)):
            raise UserError(f"'{name}' exists. `shiftwatch users password` changes a password")
        is_first_admin = role == "admin" and accepts_initial_password(connection)
        connection.execute(
            insert(users).values(
                name=name, password_hash=password_hash, **_build_access_columns(role, cameras)
            )
        )
        _require_admin_access(connection)
    if is_first_admin and password != _read_initial_password(database):
        (database.directory / INITIAL_PASSWORD_FILE).unlink(missing_ok=True)


def change_user(database: Database, name: str, password: str | None) -> None:
    """Sets the user's password, or removes the user if it is None. Ends the user's sessions."""
    name = _validate_name(name)
    statement = (
        delete(users)
        if password is None
        else update(users).values(password_hash=hash_password(password))
    )
    with database.begin_transaction() as connection:
        old_hash = connection.scalar(select(users.c.password_hash).filter_by(name=name))
        if old_hash is None:
            raise UserError(f"there is no user '{name}'. `shiftwatch users add` makes one")
        connection.execute(statement.filter_by(name=name))
        if password is None and name != INITIAL_USER:
            _require_admin_access(connection)
        connection.execute(delete(tokens).filter_by(kind="session", name=name))
        _record_revocations(connection, [old_hash])
    if name == INITIAL_USER:
        (database.directory / INITIAL_PASSWORD_FILE).unlink(missing_ok=True)


def set_user_access(
    database: Database, name: str, role: str | None, cameras: Iterable[str]
) -> None:
    """Applies to the user's sessions at once. If `role` is None, it is unchanged."""
    name = _validate_name(name)
    with database.begin_transaction() as connection:
        old_role = connection.scalar(select(users.c.role).filter_by(name=name))
        if old_role is None:
            raise UserError(f"there is no user '{name}'. `shiftwatch users add` makes one")
        columns = _build_access_columns(role or old_role, cameras)
        connection.execute(update(users).filter_by(name=name).values(columns))
        connection.execute(update(tokens).filter_by(kind="session", name=name).values(columns))
        _require_admin_access(connection)


def has_initial_password(database: Database, principal: Principal) -> bool:
    """Returns whether `principal` has yet to replace the password that was generated for it."""
    return principal.name == INITIAL_USER and bool(_read_initial_password(database))


@cache
def _get_dummy_hash() -> str:
    """Is verified for unknown users, so that timing does not reveal which names exist."""
    return _HASHER.hash(secrets.token_hex())


def check_password(database: Database, name: str, password: str) -> Principal | None:
    with database.open_connection() as connection:
        user = connection.execute(select(users).filter_by(name=name)).first()
        is_initial_login = name == INITIAL_USER and accepts_initial_password(connection)
    initial_password = _read_initial_password(database) if is_initial_login else ""
    if initial_password and secrets.compare_digest(password.encode(), initial_password.encode()):
        add_user(database, name, password, "admin")
        return Principal(name, "admin")
    try:
        _HASHER.verify(user.password_hash if user else _get_dummy_hash(), password)
    except VerificationError:
        return None
    return _build_principal(user.name, user.role, user.cameras) if user else None


def issue_token(database: Database, kind: TokenKind, principal: Principal) -> str:
    name = _validate_name(principal.name)
    token = f"sw_{secrets.token_urlsafe(32)}"
    now = time.time()
    with database.begin_transaction() as connection:
        if kind == "api" and any(name == row[0] for row in list_tokens(connection)):
            raise UserError(f"a token named '{name}' exists. Revoke it, or choose another name")
        connection.execute(delete(tokens).where(tokens.c.expires_at < now))
        connection.execute(
            insert(tokens).values(
                digest=_compute_digest(token),
                kind=kind,
                name=name,
                created_at=now,
                expires_at=now + LIFETIME_S[kind] if kind in LIFETIME_S else None,
                **_build_access_columns(principal.role, principal.cameras),
            )
        )
    return token


def check_token(connection: Connection, kind: TokenKind, token: str) -> Principal | None:
    query = select(tokens.c.name, tokens.c.role, tokens.c.cameras).filter_by(
        digest=_compute_digest(token), kind=kind
    )
    is_unexpired = or_(tokens.c.expires_at.is_(None), tokens.c.expires_at > time.time())
    row = connection.execute(query.where(is_unexpired)).first()
    return _build_principal(*row) if row else None


def delete_token(database: Database, kind: TokenKind, token: str) -> bool:
    """Returns whether the token existed."""
    with database.begin_transaction() as connection:
        statement = delete(tokens).filter_by(digest=_compute_digest(token), kind=kind)
        return bool(connection.execute(statement).rowcount)


def list_tokens(connection: Connection) -> list[tuple[str, str, float]]:
    """Returns the name, role and creation time of each API token."""
    query = select(tokens.c.name, tokens.c.role, tokens.c.created_at).filter_by(kind="api")
    return [(row[0], row[1], row[2]) for row in connection.execute(query.order_by(tokens.c.name))]


def revoke_token(connection: Connection, name: str) -> None:
    statement = delete(tokens).filter_by(kind="api", name=_validate_name(name))
    digests = connection.scalars(statement.returning(tokens.c.digest)).all()
    if not digests:
        raise UserError(f"there is no token '{name}'. `shiftwatch tokens list` shows the names")
    _record_revocations(connection, digests)


def _read_tables(data_directory: Path, *table_names: str) -> list[list[dict[str, Any]]] | None:
    """Returns the rows of each table, or None if any of them is unreadable."""
    uri = f"{(data_directory / DATABASE_FILE).absolute().as_uri()}?mode=ro"
    with suppress(sqlite3.DatabaseError), closing(sqlite3.connect(uri, uri=True)) as source:
        source.row_factory = sqlite3.Row
        return [list(map(dict, source.execute(f"SELECT * FROM {name}"))) for name in table_names]
    return None


def carry_over_credentials(data_directory: Path, restored: Connection) -> None:
    """Keeps `restored`, a backup about to replace the directory's database, from reviving access.

    The current users and tokens replace the backup's. If they are unreadable, or the directory is
    a new install, the backup's are kept, except for sessions and those in REVOCATION_FILE.
    """
    if tables := _read_tables(data_directory, "site", "users", "tokens"):
        site_rows, user_rows, token_rows = tables
        is_same_database = restored.scalar(select(site.c.id)) in [row["id"] for row in site_rows]
        if is_same_database or user_rows or token_rows:
            for table, rows in ((users, user_rows), (tokens, token_rows)):
                restored.execute(delete(table))
                if rows:
                    restored.execute(insert(table), rows)
            return
    path = data_directory / REVOCATION_FILE
    revoked_digests = set(path.read_text(errors="replace").split()) if path.exists() else set()
    restored.execute(delete(tokens).where(tokens.c.kind != "api"))
    for column in (users.c.password_hash, tokens.c.digest):
        for credential in restored.scalars(select(column)).all():
            if _compute_digest(credential) in revoked_digests:
                restored.execute(delete(column.table).where(column == credential))
