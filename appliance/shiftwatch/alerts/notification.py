"""Sends one readable message per incident through Apprise."""

import json
import logging
import re
from collections import Counter
from datetime import datetime
from typing import Any

from apprise import LOGGER_NAME, Apprise, AppriseAsset, NotifyFormat, NotifyType
from apprise.attachment.memory import AttachMemory

from shiftwatch.alerts.channel import DeliveryError
from shiftwatch.alerts.summary import SUMMARY_TYPE
from shiftwatch.config.alerts import NotifyConfig
from shiftwatch.core.errors import UserError

SAME_INCIDENT_S = 10.0
"""An anomaly that starts this close to a notified rule event of its camera is that incident."""

# Apprise's messages quote parts of the URL, such as a topic, which are secret.
logging.getLogger(LOGGER_NAME).propagate = False


def _describe_failure(apprise_log: str) -> str:
    if status := re.search(r"error=(\d{3})\b", apprise_log):
        return f"the service answered {status[1]}. Check the URL and its login"
    if "connection error" in apprise_log.lower():
        return "the service cannot be reached. Check its host and the network"
    return "the service refused the message. Check the URL and its login"


def create_apprise(url: str) -> Apprise:
    apprise = Apprise(asset=AppriseAsset(app_id="Shiftwatch", image_url_mask=""))
    if not apprise.add(url):
        raise UserError("url: this is not a valid Apprise URL, such as ntfys://HOST/TOPIC")
    return apprise


def format_notification(event: dict[str, Any], skipped_count: int) -> tuple[str, str]:
    """Returns the title and the body."""
    started_at = datetime.fromisoformat(event["started_at"]).astimezone()
    reason = event["reason"][:1].upper() + event["reason"][1:]
    lines = [
        f"{event['site']}, {started_at:%a %d %b %H:%M:%S}",
        event.get("rule") and f"Rule: {event['rule']}",
        f"{skipped_count} more since the last message" if skipped_count else None,
        event["url"],
    ]
    title = f"{reason}, {event['camera'] or event['site']}, {started_at:%H:%M}"
    return title, "\n".join(filter(None, lines))


class NotificationChannel:
    def __init__(self, config: NotifyConfig) -> None:
        self._apprise, self._cooldown_s = create_apprise(config.url), config.cooldown_s
        # Both are by camera and kind, so that an anomaly's cooldown hides no rule or tampering.
        self._notified_at: dict[tuple[str, str], float] = {}
        self._skipped_counts: Counter[tuple[str, str]] = Counter()

    def send_message(self, body: str, jpeg: bytes | None) -> None:
        message = json.loads(body)
        event = message["data"]
        if message["type"] == SUMMARY_TYPE:
            self._send_notification(event["title"], event["text"], None)
            return
        camera, kind = key = event["camera"], event["kind"]
        started_at = datetime.fromisoformat(event["started_at"]).timestamp()

        def is_within(other_key: tuple[str, str], duration_s: float) -> bool:
            return abs(started_at - self._notified_at.get(other_key, float("inf"))) < duration_s

        is_repeat = kind == "anomaly" and is_within((camera, "rule"), SAME_INCIDENT_S)
        if message["type"] != "event.began" or is_repeat:
            return
        if is_within(key, self._cooldown_s):
            self._skipped_counts[key] += 1
            return
        title, text = format_notification(event, self._skipped_counts[key])
        try:
            self._send_notification(title, text, jpeg)
        except DeliveryError:
            if not jpeg:
                raise
            self._send_notification(title, text, None)  # a server may refuse only attachments
        self._notified_at[key] = started_at
        del self._skipped_counts[key]

    def close(self) -> None:
        pass

    def _send_notification(self, title: str, text: str, jpeg: bytes | None) -> None:
        attachment = AttachMemory(jpeg, "event.jpg", "image/jpeg") if jpeg else None
        result = self._apprise.notify(
            text, title, NotifyType.WARNING, body_format=NotifyFormat.TEXT, attach=attachment
        )
        if not result:
            raise DeliveryError(_describe_failure(" ".join(map(str, result.logs()))))
