"""Routes event messages to the outbox, and runs one sender per configured receiver."""

import logging
import math
from collections.abc import Callable, Collection
from contextlib import suppress
from functools import partial
from typing import Any

from sqlalchemy import Connection, true
from sqlalchemy.exc import DBAPIError

from shiftwatch.alerts.channel import CameraState, Channel, StatusChannel
from shiftwatch.alerts.factory import open_channel
from shiftwatch.alerts.filters import ACTIVITY_KINDS, matches_event
from shiftwatch.alerts.images import load_event_image
from shiftwatch.alerts.sender import AlertSender
from shiftwatch.alerts.summary import build_summary, is_summary_due
from shiftwatch.alerts.uncommitted import UncommittedEvents, build_unsaved_event
from shiftwatch.config.alerts import MQTT_RECEIVER_NAME, AnyReceiverConfig, MqttConfig, NotifyConfig
from shiftwatch.config.schema import Config
from shiftwatch.core.commands import StoreCommand
from shiftwatch.store import outbox
from shiftwatch.store.arming import ArmingState, get_arming, set_arming
from shiftwatch.store.queries import Event, get_event, read_events
from shiftwatch.store.schema import events
from shiftwatch.store.writer import StoreWriter

log = logging.getLogger(__name__)

COMMIT_TIMEOUT_S = 3.0
"""An event that is not committed within this time is sent from memory."""


class AlertDispatcher:
    """A CommandSink in front of `writer`. Create it before the writer starts."""

    def __init__(self, writer: StoreWriter, config: Config) -> None:
        self._writer = writer
        self._config = config
        self._withheld_cameras: Collection[str] = ()
        self._uncommitted = UncommittedEvents()
        self._senders: dict[str, AlertSender] = {}
        self._sender_settings: dict[str, object] = {}
        self._summaries_checked_at = math.inf
        writer.hooks.append(self._enqueue_alerts)
        writer.submit_operation(
            lambda connection: outbox.enqueue_pending_end_messages(connection, config.web.url)
        )
        writer.submit_operation(lambda _: self._notify_senders())

    def submit_commands(self, *commands: StoreCommand) -> None:
        self._uncommitted.add_commands(commands)
        self._writer.submit_commands(*commands)

    def send_overdue_alerts(self) -> None:
        """Call about once a second."""
        for record, change in self._uncommitted.pop_overdue(COMMIT_TIMEOUT_S):
            event = build_unsaved_event(record, self._config.site, self._writer.booted_at)
            body = outbox.build_message(event, change, self._config.web.url)
            for name in self._select_receivers(event):
                if sender := self._senders.get(name):
                    sender.send_uncommitted(body)

    def enqueue_due_summaries(self, now: float) -> None:
        """Call about once a second."""
        checked_at, self._summaries_checked_at = self._summaries_checked_at, now
        for name, receiver in self._config.alerts.notify.items():
            if receiver.summary_at is not None and is_summary_due(
                receiver.summary_at, checked_at, now
            ):
                self._writer.submit_operation(partial(self._enqueue_summary, name, receiver, now))
                self._writer.submit_operation(lambda _: self._notify_senders())

    def publish_statuses(self, list_statuses: Callable[[], list[dict[str, Any]]]) -> None:
        sender = self._senders.get(MQTT_RECEIVER_NAME)
        if sender and isinstance(channel := sender.channel, StatusChannel):
            channel.publish_statuses(list_statuses())

    def list_gone_receivers(self) -> list[str]:
        return [name for name, sender in self._senders.copy().items() if sender.is_gone]

    def apply_config(self, config: Config, withheld_cameras: Collection[str] = ()) -> None:
        """Restarts the senders whose settings have changed. `config` includes stored masks."""
        self._config = config
        self._withheld_cameras = withheld_cameras
        receivers = config.alerts.receivers
        settings = {name: self._get_settings(receiver) for name, receiver in receivers.items()}
        for name in list(self._senders):
            if settings.get(name) != self._sender_settings[name]:
                self._senders.pop(name).stop()
        self._sender_settings = settings
        for name in receivers.keys() - self._senders.keys():
            receiver = receivers[name]
            for camera in set(receiver.cameras) - set(config.cameras):
                log.warning("alerts for %s name '%s', which is not a camera here", name, camera)
            load_image = partial(self._load_image, isinstance(receiver, NotifyConfig))
            self._senders[name] = AlertSender(
                name, partial(self._open_channel, receiver), self._writer, load_image
            )

    def restart_gone_senders(self) -> None:
        for name in self.list_gone_receivers():
            self._senders.pop(name).stop()
        self.apply_config(self._config, self._withheld_cameras)

    def close(self) -> None:
        for sender in self._senders.values():
            sender.stop()

    def _select_receivers(self, event: Event) -> list[str]:
        arming = get_arming(self._writer.database.directory, event.camera)["arming"]
        if event.suppressed or (event.kind in ACTIVITY_KINDS and arming != "armed"):
            return []
        receivers = self._config.alerts.receivers
        return [name for name, receiver in receivers.items() if matches_event(receiver, event)]

    def _enqueue_alerts(self, connection: Connection, event_id: str, change: str) -> None:
        def handle_commit(_: Connection) -> None:
            self._uncommitted.mark_committed(event_id, change)
            self._notify_senders()

        if not self._config.alerts.receivers:
            self._uncommitted.mark_committed(event_id, change)
            return
        event = get_event(connection, event_id)
        receivers = self._select_receivers(event)
        page_url = self._config.web.url
        # An ongoing event's score, classes and suppression change, so it can match late.
        informed = outbox.list_receivers_awaiting_end(connection, event_id)
        uninformed = [name for name in receivers if name not in informed]
        if change != "ended":
            outbox.enqueue_messages(connection, uninformed, event, "began", page_url)
        else:
            outbox.enqueue_messages(connection, {*receivers, *informed}, event, change, page_url)
        if uninformed or change != "updated":
            self._writer.submit_operation(handle_commit)  # Runs after the current transaction.

    def _enqueue_summary(
        self, name: str, receiver: NotifyConfig, now: float, connection: Connection
    ) -> None:
        directory = self._writer.database.directory
        outbox.enqueue_body(
            connection, name, build_summary(connection, directory, self._config, receiver, now)
        )

    def _set_arming(self, camera: str | None, is_armed: bool) -> None:
        try:
            state: ArmingState = "armed" if is_armed else "disarmed"
            set_arming(self._writer.database.directory, camera, state, actor="MQTT")
        except OSError as error:
            log.error("an MQTT command cannot be saved: %s", error)

    def _notify_senders(self) -> None:
        for sender in list(self._senders.values()):
            sender.notify_pending()

    def _get_settings(self, receiver: AnyReceiverConfig) -> object:
        """Returns everything that the receiver's channel depends on, for comparison."""
        if not isinstance(receiver, MqttConfig):
            return receiver
        masks = {
            name: (camera.privacy, list(camera.zones))
            for name, camera in self._config.cameras.items()
        }
        return receiver, self._config.site, masks, set(self._withheld_cameras)

    def _open_channel(self, receiver: AnyReceiverConfig) -> Channel:
        config = self._config
        states = {name: CameraState() for name in receiver.cameras or config.cameras}
        for name, camera in config.cameras.items():
            if name in states:
                is_snapshot_stale = bool(camera.privacy) or name in self._withheld_cameras
                states[name] = CameraState({}, is_snapshot_stale, tuple(camera.zones))
        with suppress(DBAPIError), self._writer.database.open_connection() as connection:
            for event in read_events(connection, events.c.ongoing == true()):
                if event.camera in states:
                    states[event.camera].ongoing_kinds[event.id] = event.kind
        return open_channel(receiver, config.site, states, self._set_arming)

    def _load_image(self, draws_region: bool, event: dict[str, Any]) -> bytes | None:
        camera = self._config.cameras.get(event["camera"])
        if not camera or event["camera"] in self._withheld_cameras:
            return None
        with suppress(DBAPIError), self._writer.database.open_connection() as connection:
            frame_key = event["id"], event["best_frame"]
            return load_event_image(connection, *frame_key, camera.privacy, draws_region)
        return None
