"""Parses a hub's PostgreSQL URL and decides whether it requires TLS."""

from contextlib import suppress
from dataclasses import dataclass, field
from ipaddress import ip_address
from typing import Annotated
from urllib.parse import parse_qsl, unquote, urlsplit

from pydantic import AfterValidator

from shiftwatch.core.redaction import register_secret

DEFAULT_SOCKET_DIRECTORY = "/var/run/postgresql"
DEFAULT_PORT = 5432
_INVALID_URL_MESSAGE = (
    "give a URL such as postgresql://USER:PASSWORD@HOST:5432/shiftwatch, "
    "with any / ? or # in the password percent-encoded"
)


@dataclass(frozen=True)
class HubAddress:
    host: str
    """A host name, an IP address, or the directory of a Unix socket."""
    port: int
    database: str
    user: str | None
    password: str | None = field(repr=False)
    ca_file: str | None
    requires_tls: bool
    """Whether the connection must use TLS, with chain and host name verification."""

    def __str__(self) -> str:
        return f"the hub '{self.database}' at {self.host}:{self.port}"

    @property
    def is_local(self) -> bool:
        return _is_local_host(self.host)


def _is_local_host(host: str) -> bool:
    with suppress(ValueError):
        return ip_address(host).is_loopback
    return host == "localhost" or host.startswith("/")


def parse_hub_url(url: str) -> HubAddress:
    """Raises ValueError, whose message quotes no part of the URL."""
    try:
        parts = urlsplit(url.strip())
        port = parts.port
        options = dict(parse_qsl(parts.query.replace("+", "%2B")))
    except ValueError:
        raise ValueError(_INVALID_URL_MESSAGE) from None
    user = parts.username and unquote(parts.username)
    password = parts.password and unquote(parts.password)
    register_secret(password or "")
    host = options.pop("host", None) or unquote(parts.hostname or DEFAULT_SOCKET_DIRECTORY)
    database = unquote(parts.path[1:])
    ca_file = options.pop("sslrootcert", None)
    ssl_mode = options.pop("sslmode", None)
    if parts.scheme not in ("postgresql", "postgres") or not database or parts.fragment:
        raise ValueError(_INVALID_URL_MESSAGE)
    if "@" in parts.path or "," in host or not f"{host}{database}{user}{password}".isprintable():
        raise ValueError(_INVALID_URL_MESSAGE)
    if options:
        raise ValueError("after its ?, a hub's URL takes only sslrootcert, sslmode and host")
    if ca_file and not ca_file.startswith("/"):
        raise ValueError("give the whole path of sslrootcert, starting with /")
    requires_tls = bool(ca_file) or ssl_mode == "verify-full" or not _is_local_host(host)
    allowed_modes = ["verify-full"] if requires_tls else ["disable", "prefer"]
    if ssl_mode is not None and ssl_mode not in allowed_modes:
        raise ValueError(
            "TLS is always verified, so leave sslmode out. For a certificate of your own, "
            "add ?sslrootcert=/path/to/it.pem"
        )
    return HubAddress(host, port or DEFAULT_PORT, database, user, password, ca_file, requires_tls)


def _validate_hub_url(url: str) -> str:
    parse_hub_url(url)
    return url


HubUrl = Annotated[str, AfterValidator(_validate_hub_url)]
