"""Adds the cameras that are given as URLs on the command line to a configuration."""

from collections.abc import Mapping, Sequence

from shiftwatch.config.alerts import ReceiverConfig
from shiftwatch.config.base import normalize_name
from shiftwatch.config.camera_url import CameraUrl, parse_camera_url
from shiftwatch.config.cameras import CameraConfig
from shiftwatch.config.schema import MAX_CAMERAS, Config
from shiftwatch.core.errors import UserError


def _update_camera_filter[T: ReceiverConfig](receiver: T, urls: Mapping[str, CameraUrl]) -> T:
    """Replaces the default names of version 0.1.0 in `receiver.cameras` with the current ones."""
    cameras: list[str] = []
    for entry in receiver.cameras:
        names = [name for name, url in urls.items() if url.matches_legacy_name(entry)]
        cameras += names or [entry]
    return receiver.model_copy(update={"cameras": tuple(cameras)})


def add_url_cameras(config: Config, urls: Sequence[str], names: Sequence[str]) -> Config:
    """`names` is either empty, for default names, or as long as `urls`. Raises UserError."""
    cameras = dict(config.cameras)
    unnamed_urls = {}
    for index, text in enumerate(urls):
        try:
            url = parse_camera_url(text)
            name = normalize_name(names[index] if names else url.default_name)
        except ValueError as error:
            raise UserError(f"camera {index + 1}: {error}") from None
        if name in cameras:
            raise UserError(f"the camera '{name}' is given twice")
        cameras[name] = CameraConfig(url=text)
        if not names:
            unnamed_urls[name] = url
    if len(cameras) > MAX_CAMERAS:
        raise UserError(f"{len(cameras)} cameras are over the limit of {MAX_CAMERAS}")
    webhooks = {
        name: _update_camera_filter(webhook, unnamed_urls)
        for name, webhook in config.alerts.webhooks.items()
    }
    mqtt = config.alerts.mqtt and _update_camera_filter(config.alerts.mqtt, unnamed_urls)
    alerts = config.alerts.model_copy(update={"webhooks": webhooks, "mqtt": mqtt})
    return config.model_copy(update={"cameras": cameras, "alerts": alerts})
