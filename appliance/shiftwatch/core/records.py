"""The records in store commands. Times are seconds on the clock of `Frame.arrival_s`."""

import uuid
from dataclasses import dataclass, field
from typing import Literal

from shiftwatch.core.descriptor import Descriptor

EventKind = Literal["anomaly", "rule", "tamper", "offline"]
ObjectClass = Literal["person", "vehicle", "bicycle", "animal", "other"]
NORMAL_LABEL = "normal"
"""The class of footage that shows no incident."""


def generate_id() -> str:
    return str(uuid.uuid4())


@dataclass(frozen=True, slots=True)
class TrackRecord:
    track_id: int
    object_class: str
    points: tuple[tuple[float, float, float, float, float], ...]
    """Seconds from the event's start, then left, top, right and bottom as fractions."""


@dataclass(frozen=True, slots=True)
class EventRecord:
    camera: str
    kind: EventKind
    label: str
    reason: str
    started_s: float
    ended_s: float
    id: str = field(default_factory=generate_id)
    place: str | None = None
    score: float = 0.0
    per_day: float | None = None
    ongoing: bool = True
    objects: tuple[str, ...] = ()
    """The classes of `tracks`, each once."""
    tracks: tuple[TrackRecord, ...] = ()
    descriptors: tuple[Descriptor, ...] = ()
    """Of each class of object that led the event for a while, longest first."""
    zones: tuple[str, ...] = ()
    rule: str | None = None
    clip_offset_s: float | None = None
    """The time in the clip at which the event starts."""


@dataclass(frozen=True, slots=True)
class FrameRecord:
    number: int
    arrival_s: float
    score: float
    regularity: float
    p_anomaly: float
    region: tuple[float, float, float, float]
    jpeg: bytes


@dataclass(frozen=True, slots=True)
class CoverageRecord:
    camera: str
    state: str
    detail: str | None
    started_s: float
    ended_s: float
    id: str = field(default_factory=generate_id)


@dataclass(frozen=True, slots=True)
class MinuteRecord:
    camera: str
    started_s: float
    score: float
    per_day: float
