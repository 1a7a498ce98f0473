"""The settings of alert receivers: notification services, webhooks and an MQTT broker."""

import base64
import re
from contextlib import suppress
from datetime import time
from typing import Annotated, Self
from urllib.parse import urlsplit

from pydantic import AfterValidator, Field, field_validator, model_validator

from shiftwatch.config.base import AbsolutePath, ConfigSection, Name, OneOrMany, Secret
from shiftwatch.core.records import EventKind, ObjectClass

MQTT_RECEIVER_NAME = "mqtt"
MIN_KEY_BYTES = 16


def decode_signing_key(secret: str) -> bytes:
    """Decodes Base64 after a Standard Webhooks `whsec_` prefix; otherwise encodes as UTF-8."""
    if not secret.startswith("whsec_"):
        return secret.encode()
    return base64.b64decode(secret.removeprefix("whsec_") + "==")


def _validate_signing_key(secret: str) -> str:
    if len(decode_signing_key(secret)) < MIN_KEY_BYTES:
        raise ValueError(
            "the secret is too short. Generate one: echo whsec_$(openssl rand -base64 32)"
        )
    return secret


def _validate_http_url(url: str) -> str:
    with suppress(ValueError):  # Its message would quote the URL.
        parts = urlsplit(url)
        if parts.scheme in ("http", "https") and parts.hostname and parts.port != 0:
            return url
    raise ValueError("give a URL that starts with https:// or http://, then a host")


def _validate_host(host: str) -> str:
    if not host or "/" in host or "@" in host or host.count(":") == 1:
        raise ValueError("give a host name or an address alone. The port has its own setting")
    return host


def _normalize_topic(topic: str) -> str:
    if not topic.strip("/") or set(topic) & set("+#$") or not topic.isprintable():
        raise ValueError("a topic cannot be empty, or contain +, # or $")
    return topic.strip("/")


def _validate_header_name(name: str) -> str:
    if not re.fullmatch(r"[\w-]+", name, re.ASCII):
        raise ValueError("a header's name has only letters, digits and hyphens")
    if re.match(r"content-|webhook-|transfer-encoding", name.lower()):
        raise ValueError("Shiftwatch sets this header")
    return name.lower()


def _validate_header_value(value: str) -> str:
    if not (value.isascii() and value.isprintable()):
        raise ValueError("a header's value must be one line of ASCII")
    return value.strip()


HeaderName = Annotated[str, AfterValidator(_validate_header_name)]
HeaderValue = Annotated[Secret, AfterValidator(_validate_header_value)]
HttpUrl = Annotated[Secret, AfterValidator(_validate_http_url)]
Topic = Annotated[str, Field(max_length=200), AfterValidator(_normalize_topic)]


class ReceiverConfig(ConfigSection):
    cameras: Annotated[tuple[Name, ...], OneOrMany] = Field(
        (), description="Only these cameras' events. By default, all."
    )
    kinds: Annotated[tuple[EventKind, ...], OneOrMany] = Field(
        (), description="Only these kinds of event. By default, all."
    )
    rules: Annotated[tuple[Name, ...], OneOrMany] = Field(
        (), description="Of rule events, only these rules'."
    )
    objects: Annotated[tuple[ObjectClass, ...], OneOrMany] = Field(
        (), description="Of anomalies and rule events, only those with one of these classes."
    )
    min_score: float = Field(0, ge=0, le=1000, description="Of anomalies, only those from this.")


class NotifyConfig(ReceiverConfig):
    url: Secret = Field(repr=False, description="An Apprise URL.")
    cooldown_s: float = Field(
        0, ge=0, le=86_400, description="The least time between messages of one camera and kind."
    )
    summary_at: time | None = Field(None, description="The local time of a daily summary.")

    @field_validator("summary_at", mode="before")
    @classmethod
    def _pad_hour(cls, value: object) -> object:
        return value.strip().zfill(5) if isinstance(value, str) else value


class TlsReceiverConfig(ReceiverConfig):
    ca_file: AbsolutePath | None = Field(
        None, description="PEM certificates to trust, for a private CA."
    )


class WebhookConfig(TlsReceiverConfig):
    url: HttpUrl = Field(repr=False, description="Where each message is posted.")
    secret: Annotated[Secret, AfterValidator(_validate_signing_key)] = Field(
        repr=False, description="Signs each message."
    )
    headers: dict[HeaderName, HeaderValue] = Field(
        {}, max_length=32, repr=False, description="Added to each request."
    )
    picture: bool = Field(False, description="Whether to add the best frame, as Base64 JPEG.")


class MqttConfig(TlsReceiverConfig):
    host: Annotated[str, AfterValidator(_validate_host)] = Field(description="The broker.")
    port: int | None = Field(None, ge=1, le=65_535, description="1883, or 8883 with TLS.")
    tls: bool = Field(False, description="Whether to use TLS. `ca_file` implies it.")
    username: str = Field("", description="The login at the broker.")
    password: Secret = Field("", repr=False, description="Its password.")
    topic: Topic = Field("shiftwatch", description="The prefix of every topic.")
    discovery: Topic = Field("homeassistant", description="Home Assistant's discovery prefix.")
    arming_switch: bool = Field(False, description="Whether MQTT commands may arm and disarm.")


type AnyReceiverConfig = NotifyConfig | WebhookConfig | MqttConfig


class AlertsConfig(ConfigSection):
    notify: dict[Name, NotifyConfig] = Field({}, max_length=16, description="By name.")
    webhooks: dict[Name, WebhookConfig] = Field({}, max_length=16, description="By name.")
    mqtt: MqttConfig | None = Field(
        None, description="An MQTT broker, with Home Assistant discovery."
    )
    heartbeat: HttpUrl | None = Field(
        None, repr=False, description="Is requested every minute while the daemon is healthy."
    )

    @property
    def receivers(self) -> dict[str, AnyReceiverConfig]:
        receivers: dict[str, AnyReceiverConfig] = {**self.notify, **self.webhooks}
        if self.mqtt:
            receivers[MQTT_RECEIVER_NAME] = self.mqtt
        return receivers

    @model_validator(mode="after")
    def _validate_receiver_names(self) -> Self:
        if MQTT_RECEIVER_NAME in self.notify | self.webhooks:
            raise ValueError(f"'{MQTT_RECEIVER_NAME}' is reserved. Rename the receiver")
        if shared_names := self.notify.keys() & self.webhooks.keys():
            raise ValueError(f"two receivers are named '{min(shared_names)}'. Rename one")
        return self
