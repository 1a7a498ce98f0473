"""Connects to PostgreSQL, and translates its errors."""

import ssl
from pathlib import Path
from typing import Any

import psycopg

from shiftwatch.config.hub import HubAddress
from shiftwatch.core.errors import UserError

_REMEDIES = {
    "password authentication failed": "Check the password; a revoked gateway must be enrolled anew",
    "no password supplied": "Give it in the URL, or in ~/.pgpass",
    "certificate verify failed": "Name the hub's certificate with ?sslrootcert=FILE in the URL",
    "does not match host name": "Use a name that the hub's certificate holds",
    "does not support SSL": "Give PostgreSQL a certificate, and set ssl = on",
    'database "{database}" does not exist': "`shiftwatch hub init` makes it, given CREATEDB",
    "Connection refused": "Check that PostgreSQL runs, and listens on that address",
}


def connect_to_hub(address: HubAddress, **options: Any) -> psycopg.Connection[Any]:
    tls_options: dict[str, Any] = {"sslmode": "prefer"}
    if address.requires_tls:
        # The OpenSSL bundled in the wheel does not know this system's CA path.
        ca_path = address.ca_file or ssl.get_default_verify_paths().cafile or "system"
        if address.ca_file and not Path(ca_path).is_file():
            raise UserError(f"sslrootcert: there is no file {ca_path}. Copy it from the hub")
        tls_options = {"sslmode": "verify-full", "sslrootcert": ca_path}
    return psycopg.connect(
        host=address.host,
        port=address.port,
        dbname=address.database,
        user=address.user,
        password=address.password,
        gssencmode="disable",  # GSS encryption would replace TLS
        client_encoding="utf8",
        application_name="shiftwatch",
        # By default, the kernel takes 15 minutes to detect a dead connection.
        connect_timeout=10,
        keepalives_idle=20,
        keepalives_interval=10,
        tcp_user_timeout=60_000,
        **tls_options | options,
    )


def translate_error(address: HubAddress, error: BaseException) -> UserError:
    first_line = str(error).strip().partition("\n")[0]
    cause = first_line.rpartition("failed: ")[2].removeprefix("FATAL:").strip()
    remedies = (
        f". {remedy}"
        for pattern, remedy in _REMEDIES.items()
        if pattern.format(database=address.database) in cause
    )
    return UserError(f"cannot use {address}: {cause}{next(remedies, '')}")
