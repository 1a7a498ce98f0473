"""Publishes messages, camera states and snapshots to an MQTT broker."""

import json
import threading
import uuid
from collections.abc import Iterable, Mapping
from contextlib import suppress
from typing import Any

from paho.mqtt.client import Client, MQTTMessage, MQTTMessageInfo
from paho.mqtt.enums import CallbackAPIVersion
from paho.mqtt.reasoncodes import ReasonCode

from shiftwatch.alerts.channel import ArmingCallback, CameraState, DeliveryError, create_tls_context
from shiftwatch.alerts.topics import DEVICE_CLASSES, MqttTopics
from shiftwatch.config.alerts import MqttConfig

TIMEOUT_S = 10.0
CLOSE_TIMEOUT_S = 0.3


class MqttChannel:
    """paho's network thread holds the connection and reconnects."""

    def __init__(
        self,
        config: MqttConfig,
        site: str,
        cameras: Mapping[str, CameraState] | None,
        on_arming: ArmingCallback | None = None,
    ) -> None:
        self._topics = MqttTopics(config, site)
        self._publishes_state = cameras is not None
        self._cameras = cameras or {}
        self._discovery_payloads = self._topics.build_discovery_payloads(self._cameras)
        self._on_arming = on_arming
        self._command_topics = {
            self._topics.get_camera_topic(camera, "armed/set"): camera
            for camera in ((None, *self._cameras) if config.arming_switch and on_arming else ())
        }
        self._published_states: dict[str, str] = {}
        self._connection_attempted = threading.Event()
        self._is_closed = False
        self._failure = "the broker does not answer. Check its host, port and tls"
        # With a fixed client id, the broker drops a dead connection and publishes its will
        # before the new connection publishes "online".
        client_id = self._topics.node_id if self._publishes_state else uuid.uuid4().hex[:20]
        self._client = client = Client(CallbackAPIVersion.VERSION2, client_id)
        uses_tls = config.tls or bool(config.ca_file)
        if uses_tls:
            client.tls_set_context(create_tls_context(config.ca_file))
        if config.username:
            client.username_pw_set(config.username, config.password)
        if self._publishes_state:
            client.will_set(self._topics.availability, "offline", qos=1, retain=True)
        client.on_connect = lambda _, __, ___, reason, ____: self._handle_connect(reason)
        client.on_connect_fail = lambda *_: self._connection_attempted.set()
        client.on_message = lambda _, __, message: self._handle_message(message)
        client.reconnect_delay_set(1, 30)
        client.connect_async(config.host, config.port or (8883 if uses_tls else 1883))
        client.loop_start()

    def _publish_retained(self, topic: str, payload: str | bytes) -> MQTTMessageInfo:
        return self._client.publish(topic, payload, qos=1, retain=True)

    def _publish_camera_topic(self, camera: str, suffix: str, payload: str | bytes) -> None:
        self._publish_retained(self._topics.get_camera_topic(camera, suffix), payload)

    def _publish_sensor_state(self, camera: str, kind: str) -> None:
        is_active = kind in list(self._cameras[camera].ongoing_kinds.values())
        self._publish_camera_topic(camera, kind, "ON" if is_active else "OFF")

    def _handle_connect(self, reason: ReasonCode) -> None:
        if self._is_closed:  # `close` was called during the handshake.
            self._client.disconnect()
        elif reason.is_failure:
            self._failure = f"the broker refused the connection: {reason}"
        elif self._publishes_state:
            self._failure = "the connection to the broker was lost"
            self._publish_initial_state()
        self._connection_attempted.set()

    def _publish_initial_state(self) -> None:
        for topic, payload in self._discovery_payloads.items():
            self._publish_retained(topic, payload)
        for camera, state in self._cameras.items():
            if state.is_snapshot_stale:
                self._publish_camera_topic(camera, "snapshot", b"")
            for kind in DEVICE_CLASSES:
                self._publish_sensor_state(camera, kind)
        self._publish_retained(self._topics.availability, "online")
        self._published_states = {}
        for topic in (self._topics.discovery_filter, *self._command_topics):
            self._client.subscribe(topic)

    def _handle_message(self, message: MQTTMessage) -> None:
        if message.topic not in self._command_topics:
            self._remove_stale_entity(message)
        # A retained command would be repeated at every connection, over later changes.
        elif self._on_arming and not message.retain and message.payload in (b"ON", b"OFF"):
            self._on_arming(self._command_topics[message.topic], message.payload == b"ON")

    def publish_statuses(self, statuses: Iterable[Mapping[str, Any]]) -> None:
        """Publishes the arming and occupancy states that have changed."""
        states, are_all_armed = {}, True
        for status in statuses:
            if (camera := status["name"]) not in self._cameras:
                continue
            is_armed = status["arming"] == "armed"
            are_all_armed &= is_armed
            states[self._topics.get_camera_topic(camera, "arming")] = status["arming"]
            states[self._topics.get_camera_topic(camera, "armed")] = "ON" if is_armed else "OFF"
            for zone, count in status["zones"].items():
                states[self._topics.get_zone_topic(camera, zone)] = "ON" if count else "OFF"
        states[self._topics.get_camera_topic(None, "armed")] = "ON" if are_all_armed else "OFF"
        if self._client.is_connected():
            for topic, payload in states.items() - self._published_states.items():
                self._publish_retained(topic, payload)
                self._published_states[topic] = payload

    def _remove_stale_entity(self, message: MQTTMessage) -> None:
        """Clears the discovery topics and the snapshot of a camera that is not configured."""
        if message.retain and message.payload and message.topic not in self._discovery_payloads:
            self._publish_retained(message.topic, b"")
            if snapshot_topic := self._topics.find_snapshot_topic(message.topic):
                self._publish_retained(snapshot_topic, b"")

    def _publish_event_state(self, message: dict[str, Any], jpeg: bytes | None) -> None:
        """Publishes the sensor state last, so that an automation on it finds the details."""
        event = message["data"]
        camera, kind = event["camera"], event["kind"]
        state = self._cameras[camera]
        if jpeg:
            self._publish_camera_topic(camera, "snapshot", jpeg)
            state.is_snapshot_stale = False
        self._publish_camera_topic(camera, f"{kind}/event", json.dumps(event))
        if message["type"] == "event.began":
            state.ongoing_kinds[event["id"]] = kind
        else:
            state.ongoing_kinds.pop(event["id"], None)
        self._publish_sensor_state(camera, kind)

    def send_message(self, body: str, jpeg: bytes | None) -> None:
        self._connection_attempted.wait(TIMEOUT_S)
        if not self._client.is_connected():
            raise DeliveryError(self._failure)
        message = json.loads(body)
        if message["data"]["camera"] in self._cameras:
            self._publish_event_state(message, jpeg)
        publication = self._client.publish(self._topics.events, body, qos=1)
        if not _wait_for_acknowledgement(publication, TIMEOUT_S):
            raise DeliveryError("the broker did not acknowledge the message")

    def close(self) -> None:
        self._is_closed = True
        if self._publishes_state and self._client.is_connected():
            publication = self._publish_retained(self._topics.availability, "offline")
            _wait_for_acknowledgement(publication, CLOSE_TIMEOUT_S)
        self._client.disconnect()  # This also ends paho's thread.


def _wait_for_acknowledgement(publication: MQTTMessageInfo, timeout_s: float) -> bool:
    with suppress(RuntimeError, ValueError):  # paho raises these when it is not connected.
        publication.wait_for_publish(timeout_s)
        return publication.is_published()
    return False
