"""Sends a test alert directly, without the outbox."""

import time
from contextlib import closing

from shiftwatch.alerts.factory import open_channel
from shiftwatch.alerts.uncommitted import build_unsaved_event
from shiftwatch.config.alerts import AnyReceiverConfig
from shiftwatch.core.records import EventRecord
from shiftwatch.store.outbox import build_message


def send_test_alert(receiver: AnyReceiverConfig, site: str, jpeg: bytes | None = None) -> None:
    """Raises DeliveryError."""
    reason = "this is a test of Shiftwatch's alerts"
    record = EventRecord("Test", "anomaly", "test", reason, 0, 0, score=1.0, ongoing=False)
    body = build_message(build_unsaved_event(record, site, time.time()), "began", None)
    with closing(open_channel(receiver, site)) as channel:
        channel.send_message(body, jpeg)
