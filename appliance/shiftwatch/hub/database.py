"""The hub's database, as its owner opens it. The store's queries run on it unchanged."""

from contextlib import AbstractContextManager, suppress
from dataclasses import replace
from pathlib import Path
from typing import Any

import psycopg
from psycopg import sql
from sqlalchemy import Connection, create_engine, text
from sqlalchemy.exc import DBAPIError

from shiftwatch.config.hub import HubAddress, parse_hub_url
from shiftwatch.core.errors import UserError
from shiftwatch.hub.connection import connect_to_hub, translate_error
from shiftwatch.store.database import Store, run_migrations

REVISION = "hub0004"
MIGRATIONS_DIRECTORY = Path(__file__).parent / "migrations"
# JIT compilation costs more than any page's query, and the default seek cost is for hard disks.
_SESSION_SETTINGS = "SET jit = off; SET random_page_cost = 1.1"


def _open_session(address: HubAddress) -> psycopg.Connection[Any]:
    # A prepared statement's generic plan cannot suit both a rare label and a common one.
    connection = connect_to_hub(address, prepare_threshold=None)
    connection.execute(_SESSION_SETTINGS)
    connection.commit()
    return connection


def _create_database(address: HubAddress) -> None:
    """Ignores errors: either the database exists, or connecting to it reports the cause."""
    with (
        suppress(psycopg.Error),
        connect_to_hub(replace(address, database="postgres"), autocommit=True) as connection,
    ):
        statement = sql.SQL("CREATE DATABASE {} TEMPLATE template0 ENCODING 'UTF8'")
        connection.execute(statement.format(sql.Identifier(address.database)))


class HubDatabase(Store):
    def __init__(self, url: str, initialize: bool = False) -> None:
        """If `initialize` is true, creates the database or migrates it."""
        try:
            self.address = parse_hub_url(url)
        except ValueError as error:
            raise UserError(f"--database: {error}") from None
        if initialize:
            _create_database(self.address)
        self.engine = create_engine(
            "postgresql+psycopg://",
            creator=lambda: _open_session(self.address),
            pool_pre_ping=True,
            hide_parameters=True,
            use_native_hstore=False,
        )
        try:
            self._check_revision(initialize)
        except DBAPIError as error:
            self.close()
            raise self.translate_error(error) from None
        except UserError:
            self.close()
            raise

    def translate_error(self, error: DBAPIError) -> UserError:
        user_error = translate_error(self.address, error.orig or error)
        if isinstance(error.orig, psycopg.errors.InsufficientPrivilege):
            return UserError(f"{user_error}. Connect as the hub's owner, who needs CREATEROLE")
        return user_error

    def open_connection(self) -> Connection:
        """Uses autocommit, so that a slow reader holds no transaction open."""
        return self.engine.connect().execution_options(isolation_level="AUTOCOMMIT")

    def begin_transaction(self) -> AbstractContextManager[Connection]:
        return self.engine.begin()

    def _check_revision(self, initialize: bool) -> None:
        with self.begin_transaction() as connection:
            table_query = text("SELECT tablename FROM pg_tables WHERE schemaname = 'public'")
            tables = set(connection.scalars(table_query))
            revision = ""
            if tables >= {"alembic_version", "gateways"}:
                revision = connection.scalars(text("SELECT version_num FROM alembic_version")).one()
            if tables and not revision.startswith("hub"):
                raise UserError(f"{self.address} holds another program's tables. Name another")
            if revision > REVISION:
                raise UserError(f"{self.address} was set up by a newer Shiftwatch. Upgrade this")
            if revision < REVISION and not initialize:
                state = "out of date" if revision else "not set up"
                raise UserError(f"{self.address} is {state}. Run `shiftwatch hub init`")
            if revision < REVISION:
                run_migrations(connection, MIGRATIONS_DIRECTORY)
