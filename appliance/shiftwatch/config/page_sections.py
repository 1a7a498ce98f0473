"""The cameras, receivers and limits that are set on the settings page, beside the YAML file's."""

from collections.abc import Mapping
from typing import Any, Literal

from pydantic import BaseModel, ValidationError

from shiftwatch.config.alerts import MqttConfig, NotifyConfig, WebhookConfig
from shiftwatch.config.camera_url import parse_camera_url
from shiftwatch.config.cameras import CameraConfig, ViewConfig
from shiftwatch.config.schema import Config, RetentionConfig
from shiftwatch.core.errors import UserError

Section = Literal["cameras", "notify", "webhooks", "mqtt", "retention"]
type Item = dict[str, Any]
type PageSections = dict[Section, dict[str, Item]]
"""JSON values by section and name. `mqtt` and `retention` have one item, named as the section."""

SECTION_MODELS: Mapping[Section, type[BaseModel]] = {
    "cameras": CameraConfig,
    "notify": NotifyConfig,
    "webhooks": WebhookConfig,
    "mqtt": MqttConfig,
    "retention": RetentionConfig,
}
SECRET_KEYS = frozenset({"url", "clip_url", "password", "secret", "headers"})
# The page names no path on the device. A camera's view has its own settings, which follow renames.
_FILE_ONLY_KEYS = frozenset({"models", "ca_file", *ViewConfig.model_fields})


def describe_validation_error(error: ValidationError) -> str:
    details = error.errors()[0]
    location = " > ".join(map(str, details["loc"]))
    return ": ".join(filter(None, (location, details["msg"].removeprefix("Value error, "))))


def list_items(config: Config) -> dict[Section, Mapping[str, BaseModel]]:
    """Returns what `config` sets, by section and name."""
    has_retention = "retention" in config.model_fields_set
    return {
        "cameras": config.cameras,
        "notify": config.alerts.notify,
        "webhooks": config.alerts.webhooks,
        "mqtt": {"mqtt": config.alerts.mqtt} if config.alerts.mqtt else {},
        "retention": {"retention": config.retention} if has_retention else {},
    }


def describe_item(item: BaseModel) -> Item:
    """Returns its JSON without secrets. `address` is as much of its URL as may be shown."""
    values = item.model_dump(mode="json", exclude=set(SECRET_KEYS | _FILE_ONLY_KEYS))
    if isinstance(item, CameraConfig):
        values["address"] = item.parsed_url.redacted_url
    elif isinstance(item, NotifyConfig | WebhookConfig):
        values["address"] = f"{item.url.partition(':')[0][:12]}://…"
    return values


def _get_destination(section: Section, item: Item) -> object:
    if section == "cameras":
        urls = (item.get(key) for key in ("url", "clip_url"))
        return {parse_camera_url(url).redacted_url.split("/")[2] for url in urls if url}
    return item.get("host"), item.get("port")


def update_item(section: Section, previous: Item, changes: Item) -> Item:
    """A key that is omitted keeps its value, and None restores its default. Raises UserError."""
    if keys := changes.keys() & _FILE_ONLY_KEYS:
        raise UserError(f"`{min(keys)}` cannot be set here")
    item = {key: value for key, value in (previous | changes).items() if value is not None}
    try:
        SECTION_MODELS[section].model_validate(item)
    except ValidationError as error:
        raise UserError(describe_validation_error(error)) from None
    keeps_password = previous.get("password") and "password" not in changes
    if keeps_password and _get_destination(section, item) != _get_destination(section, previous):
        raise UserError("type the password again, because the stored one is for another address")
    return item


def add_page_sections(file_config: Config, sections: PageSections) -> Config:
    """Where both have an item of one name, the file's applies. Raises ValidationError."""
    file_items, merged = list_items(file_config), {}
    receiver_names = file_config.alerts.receivers.keys()
    for section, model in SECTION_MODELS.items():
        reserved_names = (
            receiver_names if section in ("notify", "webhooks") else file_items[section]
        )
        merged[section] = dict(file_items[section]) | {
            name: model.model_validate(item)
            for name, item in sections.get(section, {}).items()
            if name not in reserved_names
        }
    alerts = {
        "notify": merged["notify"],
        "webhooks": merged["webhooks"],
        "mqtt": merged["mqtt"].get("mqtt"),
    }
    retention = merged["retention"].get("retention", file_config.retention)
    # Counts are limited when an item is saved. Here they must not stop the daemon.
    alerts_config = file_config.alerts.model_copy(update=alerts)
    return file_config.model_copy(
        update={"cameras": merged["cameras"], "alerts": alerts_config, "retention": retention}
    )
