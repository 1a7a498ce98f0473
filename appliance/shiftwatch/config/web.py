"""The settings of the review page and the API."""

from contextlib import suppress
from typing import Annotated, Self
from urllib.parse import urlsplit

from pydantic import AfterValidator, Field, IPvAnyNetwork, model_validator

from shiftwatch.config.base import AbsolutePath, ConfigSection, OneOrMany

DEFAULT_LISTEN = "127.0.0.1:8470"


def parse_listen_address(text: str) -> tuple[str, int]:
    """Returns the host and the port. Raises ValueError."""
    host, _, port = text.strip().rpartition(":")
    if not host or not port.isdecimal() or int(port) > 65_535:
        raise ValueError(
            f"the listen address is not HOST:PORT, such as {DEFAULT_LISTEN} or 0.0.0.0:8470"
        )
    return host.strip("[]"), int(port)


def _validate_listen_address(text: str) -> str:
    parse_listen_address(text)
    return text


def _normalize_origin(url: str) -> str:
    with suppress(ValueError):  # Its message would quote the URL.
        parts = urlsplit(url.lower())
        if parts.scheme in ("http", "https") and parts.hostname and not parts.path.strip("/"):
            return f"{parts.scheme}://{parts.netloc}"
    raise ValueError("give an address with no path, such as https://gate.example.org:8470")


class WebConfig(ConfigSection):
    listen: Annotated[str, AfterValidator(_validate_listen_address)] | None = Field(
        None, description=f"HOST:PORT; by default {DEFAULT_LISTEN}. Beyond loopback it uses TLS."
    )
    url: Annotated[str, AfterValidator(_normalize_origin)] | None = Field(
        None, description="The page's public URL. Alerts link to it."
    )
    hosts: Annotated[tuple[str, ...], OneOrMany] = Field(
        (), description="Further host names by which the page may be reached."
    )
    certificate: AbsolutePath | None = Field(None, description="A PEM chain to use for TLS.")
    key: AbsolutePath | None = Field(
        None, description="Its private key, unless that file holds it."
    )
    proxy: IPvAnyNetwork | None = Field(
        None, description="The address or network of a reverse proxy that terminates TLS."
    )

    @model_validator(mode="after")
    def _validate_key(self) -> Self:
        if self.key and not self.certificate:
            raise ValueError("a key needs its certificate")
        return self
