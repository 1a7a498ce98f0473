"""The interface and the errors that all delivery channels share."""

import ssl
from collections.abc import Callable, Iterable, Mapping
from dataclasses import dataclass, field
from pathlib import Path
from typing import Any, Protocol, runtime_checkable

from shiftwatch.core.errors import UserError


class DeliveryError(Exception):
    """Delivery failed. It is retried, no sooner than `retry_after_s`."""

    def __init__(self, message: str, retry_after_s: float = 0.0) -> None:
        super().__init__(message)
        self.retry_after_s = retry_after_s


class MessageRejectedError(DeliveryError):
    """The receiver will never accept this message, so it must not block later ones."""


class ReceiverGoneError(DeliveryError):
    """The receiver asked for no further messages."""


@dataclass
class CameraState:
    """What an MQTT channel publishes for one camera when it connects."""

    ongoing_kinds: dict[str, str] = field(default_factory=dict)
    """The kind of each ongoing event, by event id."""
    is_snapshot_stale: bool = False
    """Whether the retained snapshot may predate a privacy mask, and so must be cleared."""
    zones: tuple[str, ...] = ()


@runtime_checkable
class StatusChannel(Protocol):
    def publish_statuses(self, statuses: Iterable[Mapping[str, Any]]) -> None:
        """Takes the cameras of the daemon's status."""


type ArmingCallback = Callable[[str | None, bool], None]
"""Takes a camera, or None for the site, and whether to arm it."""


class Channel(Protocol):
    def send_message(self, body: str, jpeg: bytes | None) -> None:
        """Returns once the receiver has acknowledged the message. Raises DeliveryError."""

    def close(self) -> None: ...


def create_tls_context(ca_file: Path | None) -> ssl.SSLContext:
    """Verifies the chain and the host name, against `ca_file` or else the system's CAs."""
    try:
        context = ssl.create_default_context(cafile=ca_file)
    except OSError:
        raise UserError(f"ca_file: {ca_file} is not a readable file of PEM certificates") from None
    if ca_file:
        # `openssl req -x509` omits the key usage extension, which strict mode requires of a CA.
        context.verify_flags &= ~ssl.VERIFY_X509_STRICT
    return context
