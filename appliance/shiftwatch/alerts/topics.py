"""MQTT topic names and Home Assistant discovery payloads."""

import hashlib
import json
import re
from collections.abc import Mapping
from importlib.metadata import version
from unicodedata import normalize

from shiftwatch.alerts.channel import CameraState
from shiftwatch.config.alerts import MqttConfig

DEVICE_CLASSES = {"anomaly": "motion", "rule": "safety", "tamper": "tamper", "offline": "problem"}
"""Home Assistant's device class for each kind of event."""


def slugify_name(name: str) -> str:
    """Returns one topic level. If `name` had to be changed, a hash keeps it unique."""
    slug = normalize("NFKD", name).encode("ascii", "ignore").decode().lower()
    slug = re.sub(r"[^a-z0-9_-]+", "_", slug).strip("_")[:40]
    return name if slug == name else f"{slug}-{hashlib.sha256(name.encode()).hexdigest()[:6]}"


class MqttTopics:
    def __init__(self, config: MqttConfig, site: str) -> None:
        self._site_prefix = f"{config.topic}/{slugify_name(site)}"
        self._discovery_prefix = config.discovery
        self._has_switches = config.arming_switch
        self.availability = f"{self._site_prefix}/availability"
        self.events = f"{self._site_prefix}/events"
        self.node_id = f"shiftwatch_{slugify_name(site)}"
        self.discovery_filter = f"{config.discovery}/+/{self.node_id}/+/config"

    def get_camera_topic(self, camera: str | None, suffix: str) -> str:
        """If `camera` is None, the topic is the site's."""
        if camera is None:
            return f"{self._site_prefix}/{suffix}"
        return f"{self._site_prefix}/{slugify_name(camera)}/{suffix}"

    def get_zone_topic(self, camera: str, zone: str) -> str:
        return self.get_camera_topic(camera, f"zone/{slugify_name(zone)}")

    def find_snapshot_topic(self, discovery_topic: str) -> str | None:
        """Returns the snapshot topic that `discovery_topic` announces, if it announces one."""
        match = re.search(r"/([^/]+)_snapshot/config\Z", discovery_topic)
        return f"{self._site_prefix}/{match[1]}/snapshot" if match else None

    def build_discovery_payloads(self, cameras: Mapping[str, CameraState]) -> dict[str, str]:
        """Returns payloads by topic."""
        payloads: dict[str, str] = {}
        for camera, state in cameras.items():
            for kind, device_class in DEVICE_CLASSES.items():
                payloads |= self._build_entity(
                    camera,
                    "binary_sensor",
                    kind,
                    device_class=device_class,
                    state_topic=self.get_camera_topic(camera, kind),
                    json_attributes_topic=self.get_camera_topic(camera, f"{kind}/event"),
                )
            image_topic = self.get_camera_topic(camera, "snapshot")
            payloads |= self._build_entity(camera, "image", "snapshot", image_topic=image_topic)
            arming_topic = self.get_camera_topic(camera, "arming")
            payloads |= self._build_entity(camera, "sensor", "arming", state_topic=arming_topic)
            for zone in state.zones:
                payloads |= self._build_entity(
                    camera,
                    "binary_sensor",
                    f"zone_{slugify_name(zone)}",
                    name=f"{zone} occupancy",
                    device_class="occupancy",
                    state_topic=self.get_zone_topic(camera, zone),
                )
        for owner in (None, *cameras) if self._has_switches else ():
            payloads |= self._build_entity(
                owner,
                "switch",
                "armed",
                state_topic=self.get_camera_topic(owner, "armed"),
                command_topic=self.get_camera_topic(owner, "armed/set"),
            )
        return payloads

    def _build_entity(
        self, camera: str | None, component: str, entity_name: str, **options: str
    ) -> dict[str, str]:
        slug = "" if camera is None else slugify_name(camera)
        object_id = f"{slug}_{entity_name}"
        payload = {
            "name": entity_name.capitalize(),
            "unique_id": f"{self.node_id}_{object_id}",
            "availability_topic": self.availability,
            "device": {
                "identifiers": [f"{self.node_id}_{slug}"],
                "name": camera or "Shiftwatch",
                "model": "Shiftwatch camera" if camera else "Shiftwatch site",
                "sw_version": version("shiftwatch"),
            },
            **options,
        }
        topic = f"{self._discovery_prefix}/{component}/{self.node_id}/{object_id}/config"
        return {topic: json.dumps(payload)}
