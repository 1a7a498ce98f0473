"""Triggers: the conditions that scoring and rules report, and that the recorder makes events of."""

from dataclasses import dataclass

from shiftwatch.core.records import EventKind
from shiftwatch.cues.interface import Reason
from shiftwatch.features.grid import Region
from shiftwatch.features.tracks import Track


@dataclass(frozen=True, slots=True)
class Explanation:
    reason: Reason
    region: Region
    tracks: tuple[Track, ...] = ()
    """The objects in `region`."""
    zones: tuple[str, ...] = ()
    peak_speed: float | None = None
    """Of the optical flow in `region`, in its unit. A rule does not measure it."""


@dataclass(frozen=True, slots=True)
class Trigger:
    """A condition that holds. The recorder keeps one event open per `key`, so they can overlap."""

    key: str
    kind: EventKind
    explanation: Explanation | None
    """None if the event stays open but this frame does not show it."""
    onset_offset_s: float = 0.0
    """How long before its first frame the condition began."""
    rule: str | None = None
