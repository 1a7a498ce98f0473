"""Decides which receivers get an event."""

from shiftwatch.config.alerts import ReceiverConfig
from shiftwatch.store.queries import Event

ACTIVITY_KINDS = ("anomaly", "rule")
"""Only these kinds are subject to the `objects` filter, and to disarming."""


def matches_event(receiver: ReceiverConfig, event: Event) -> bool:
    """An event with an empty `camera` concerns the device, and passes any camera filter."""
    if receiver.cameras and event.camera not in ("", *receiver.cameras):
        return False
    if receiver.kinds and event.kind not in receiver.kinds:
        return False
    if event.kind == "rule" and receiver.rules and event.rule not in receiver.rules:
        return False
    if event.kind == "anomaly" and event.score < receiver.min_score:
        return False
    if event.kind in ACTIVITY_KINDS and receiver.objects:
        return not set(event.objects).isdisjoint(receiver.objects)
    return True
