"""Validates receivers and opens their channels."""

from collections.abc import Mapping

from shiftwatch.alerts.channel import ArmingCallback, CameraState, Channel, create_tls_context
from shiftwatch.config.alerts import AlertsConfig, AnyReceiverConfig, NotifyConfig, WebhookConfig
from shiftwatch.core.errors import UserError


def validate_receivers(config: AlertsConfig) -> None:
    """Raises UserError if a receiver's Apprise URL or certificate file is unusable."""
    for name, receiver in config.receivers.items():
        try:
            if isinstance(receiver, NotifyConfig):
                open_channel(receiver, "")
            elif receiver.ca_file:
                create_tls_context(receiver.ca_file)
        except UserError as error:
            raise UserError(f"alerts for {name}: {error}") from None


def open_channel(
    config: AnyReceiverConfig,
    site: str,
    cameras: Mapping[str, CameraState] | None = None,
    on_arming: ArmingCallback | None = None,
) -> Channel:
    """Without `cameras`, an MQTT channel publishes no retained state."""
    # Imported lazily, so that an unused client library costs no memory.
    if isinstance(config, NotifyConfig):
        from shiftwatch.alerts.notification import NotificationChannel

        return NotificationChannel(config)
    if isinstance(config, WebhookConfig):
        from shiftwatch.alerts.webhook import WebhookChannel

        return WebhookChannel(config)
    from shiftwatch.alerts.mqtt import MqttChannel

    return MqttChannel(config, site, cameras, on_arming)
