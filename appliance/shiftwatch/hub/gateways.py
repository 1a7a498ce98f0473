"""Enrols and revokes gateways. Each has its own PostgreSQL role and site name."""

import secrets
from typing import Any, NamedTuple, cast

import psycopg
from psycopg import sql
from sqlalchemy import Connection, text

from shiftwatch.config.base import normalize_name
from shiftwatch.core.errors import UserError
from shiftwatch.hub.database import HubDatabase

GATEWAY_GROUP = "shiftwatch_gateway"
MAX_CONNECTIONS = 4
"""A gateway uses one. The others allow for connections that a network failure left open."""
_TERMINATE_SESSIONS = text(
    "SELECT pg_terminate_backend(pid, 5000) FROM pg_stat_activity WHERE usename = :role"
)


class _Enrolment(NamedTuple):
    site: str
    role: str | None
    is_active: bool


def _execute_role_statement(
    connection: Connection, statement: str, role: str, **values: object
) -> None:
    """Quotes the values on the client, because role statements cannot take bound parameters."""
    names = {"role": sql.Identifier(role), "group": sql.Identifier(GATEWAY_GROUP)}
    composed = sql.SQL(statement).format(**names, **values)
    connection.exec_driver_sql(composed.as_string(), execution_options={"no_parameters": True})


def _find_enrolment(connection: Connection, site: str) -> _Enrolment:
    try:
        site = normalize_name(site)
    except ValueError as error:
        raise UserError(str(error)) from None
    query = text("SELECT gateway, NOT revoked FROM gateways WHERE site = :site")
    role, is_active = connection.execute(query, {"site": site}).first() or (None, False)
    return _Enrolment(site, role, is_active)


def _role_exists(connection: Connection, role: str) -> bool:
    """Roles are missing after a database dump was loaded into another server."""
    return bool(connection.scalar(text("SELECT to_regrole(:role)::text"), {"role": role}))


def _hash_password(connection: Connection, role: str, password: str) -> str:
    """Hashes on the client, so that the password cannot appear in the server's log."""
    driver = cast(psycopg.Connection[Any], connection.connection.driver_connection)
    password_hash = driver.pgconn.encrypt_password(
        password.encode(), role.encode(), b"scram-sha-256"
    )
    return password_hash.decode()


def enrol_gateway(hub: HubDatabase, site: str) -> tuple[str, str]:
    """Returns the role and its password. A revoked site keeps its role, and so its events."""
    password = secrets.token_hex(24)
    with hub.begin_transaction() as connection:
        site, role, is_active = _find_enrolment(connection, site)
        if role and is_active and _role_exists(connection, role):
            raise UserError(
                f"'{site}' is enrolled already. Each gateway needs a site of its own; "
                "for a new password, `shiftwatch hub revoke` it first"
            )
        role = role or f"sw_{secrets.token_hex(6)}"
        if not _role_exists(connection, role):
            _execute_role_statement(connection, "CREATE ROLE {role}", role)
        # The owner must not be a member: pg_hba.conf would then admit it as one of the group.
        _execute_role_statement(
            connection,
            "ALTER ROLE {role} LOGIN CONNECTION LIMIT {limit} PASSWORD {password_hash};"
            "ALTER ROLE {role} RESET ALL; ALTER ROLE {role} IN DATABASE {database} RESET ALL;"
            "REVOKE {role} FROM CURRENT_USER; GRANT {group} TO {role}",
            role,
            limit=MAX_CONNECTIONS,
            password_hash=_hash_password(connection, role, password),
            database=sql.Identifier(hub.address.database),
        )
        connection.execute(
            text(
                "INSERT INTO gateways (gateway, site) VALUES (:role, :site) "
                "ON CONFLICT (gateway) DO UPDATE SET revoked = false, marks = DEFAULT"
            ),
            {"role": role, "site": site},
        )
    return role, password


def revoke_gateway(hub: HubDatabase, site: str) -> None:
    """Takes effect immediately, on open connections too. The site's events are kept."""
    with hub.open_connection() as connection:
        site, role, _ = _find_enrolment(connection, site)
        if not role:
            raise UserError(f"no site is named '{site}'. `shiftwatch status` lists them")
        if _role_exists(connection, role):
            # The role's open transactions can lock its password and its rows, so it first loses
            # the group's CONNECT privilege. Only a member may terminate a role's sessions.
            _execute_role_statement(connection, "REVOKE {group} FROM {role}", role)
            _execute_role_statement(connection, "GRANT {role} TO CURRENT_USER", role)
            connection.execute(_TERMINATE_SESSIONS, {"role": role})
            _execute_role_statement(connection, "ALTER ROLE {role} NOLOGIN PASSWORD NULL", role)
            connection.execute(_TERMINATE_SESSIONS, {"role": role})
        for statement in (
            "UPDATE events SET ongoing = false WHERE gateway = :role AND ongoing",
            "UPDATE gateways SET revoked = true WHERE gateway = :role",
        ):
            connection.execute(text(statement), {"role": role})
