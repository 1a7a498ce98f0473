"""The condition of each rule type. One instance follows one subject."""

import math
from collections.abc import Mapping
from dataclasses import dataclass
from typing import Protocol

from shiftwatch.config.geometry import Line, Point
from shiftwatch.config.rules import RuleConfig, RuleType
from shiftwatch.features.track_relations import compute_height, find_attendants, was_put_down
from shiftwatch.features.tracks import Track
from shiftwatch.rules.subjects import get_position, matches_classes

DEFAULT_DURATION_S = 60.0
MAX_ABSENCE_S = 3.0
"""A subject that leaves a zone for less than this has not left it."""

_DIRECTION_VECTORS = {"left": (-1, 0), "right": (1, 0), "up": (0, -1), "down": (0, 1)}
MIN_LINE_DISTANCE, LINE_DISTANCE_PER_HEIGHT = 0.005, 0.05
"""A subject is on one side of a line only beyond both, so that jitter is not a crossing."""

DEFAULT_DOWN_S = 2.0


@dataclass(frozen=True, slots=True)
class Observation:
    track: Track
    is_in_zone: bool
    time_s: float
    all_tracks: tuple[Track, ...]


class Condition(Protocol):
    def __init__(self, rule: RuleConfig, line: Line | None) -> None: ...

    def update(self, observation: Observation) -> bool:
        """Returns whether the condition holds."""


class Intrusion:
    def __init__(self, rule: RuleConfig, line: Line | None) -> None:
        self._rule = rule

    def update(self, observation: Observation) -> bool:
        return observation.is_in_zone and matches_classes(observation.track, self._rule.objects)


class Loitering:
    def __init__(self, rule: RuleConfig, line: Line | None) -> None:
        self._rule = rule
        self._entered_s = self._inside_s = -math.inf

    def update(self, observation: Observation) -> bool:
        if not observation.is_in_zone:
            return False
        if observation.time_s - self._inside_s > MAX_ABSENCE_S:
            self._entered_s = observation.time_s
        self._inside_s = observation.time_s
        duration_s = self._rule.duration_s or DEFAULT_DURATION_S
        is_due = observation.time_s - self._entered_s >= duration_s
        return is_due and matches_classes(observation.track, self._rule.objects)


class LineCrossing:
    def __init__(self, rule: RuleConfig, line: Line | None) -> None:
        assert line
        self._rule, self._start = rule, line[0]
        self._length = math.dist(*line)
        self._tangent = tuple(
            (end - start) / self._length for start, end in zip(*line, strict=True)
        )
        self._previous: tuple[float, float] | None = None
        """The last position that was clearly on one side, as `_project_point` returns it."""

    def update(self, observation: Observation) -> bool:
        track = observation.track
        # A track is confirmed some time after it appears, and may have crossed meanwhile.
        previous_along, previous_across = self._previous or self._project_point(track.origin)
        along, across = self._project_point(get_position(track))
        margin = max(MIN_LINE_DISTANCE, LINE_DISTANCE_PER_HEIGHT * compute_height(track))
        if abs(across) < margin or not track.is_observed:
            return False
        self._previous = along, across
        if across * previous_across >= 0:
            return False
        fraction = previous_across / (previous_across - across)
        crossing = previous_along + fraction * (along - previous_along)
        return (
            -margin <= crossing <= self._length + margin
            and observation.is_in_zone
            and self._matches_direction(across)
            and matches_classes(track, self._rule.objects)
        )

    def _project_point(self, point: Point) -> tuple[float, float]:
        """Returns the distance along the line from its start, and the signed distance across it."""
        x, y = point[0] - self._start[0], point[1] - self._start[1]
        tangent_x, tangent_y = self._tangent
        return x * tangent_x + y * tangent_y, y * tangent_x - x * tangent_y

    def _matches_direction(self, across: float) -> bool:
        if self._rule.direction == "any":
            return True
        x, y = _DIRECTION_VECTORS[self._rule.direction]
        return across * (y * self._tangent[0] - x * self._tangent[1]) > 0


class AbandonedObject:
    """Its owner's presence resets the timer, and another person's pauses it."""

    def __init__(self, rule: RuleConfig, line: Line | None) -> None:
        self._duration_s = rule.duration_s or DEFAULT_DURATION_S
        self._unattended_s = 0.0
        self._time_s: float | None = None

    def update(self, observation: Observation) -> bool:
        track = observation.track
        elapsed_s = 0.0 if self._time_s is None else observation.time_s - self._time_s
        self._time_s = observation.time_s
        attendants = find_attendants(track, observation.all_tracks) if was_put_down(track) else None
        if attendants is None or any(other.track_id == track.parent_id for other in attendants):
            self._unattended_s = 0.0
        elif not attendants:
            self._unattended_s += elapsed_s
        return observation.is_in_zone and self._unattended_s >= self._duration_s


class Fall:
    """Its subjects are `FallDetector`'s."""

    def __init__(self, rule: RuleConfig, line: Line | None) -> None:
        self._duration_s = rule.duration_s or DEFAULT_DOWN_S

    def update(self, observation: Observation) -> bool:
        return observation.is_in_zone and observation.track.stationary_s >= self._duration_s


CONDITIONS: Mapping[RuleType, type[Condition]] = {
    "intrusion": Intrusion,
    "line_crossing": LineCrossing,
    "loitering": Loitering,
    "abandoned_object": AbandonedObject,
    "fall": Fall,
}
