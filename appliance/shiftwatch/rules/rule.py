"""One rule: evaluates its condition for every subject, and groups the matches into events."""

import math
from dataclasses import dataclass, field
from itertools import count

from shiftwatch.config.geometry import Line
from shiftwatch.config.rules import RuleConfig
from shiftwatch.cues.interface import Reason
from shiftwatch.cues.track_model import OBJECT_NOUNS
from shiftwatch.cues.triggers import Explanation, Trigger
from shiftwatch.features.boxes import compute_union
from shiftwatch.features.tracks import Track
from shiftwatch.rules.conditions import CONDITIONS, MAX_ABSENCE_S, Condition, Observation
from shiftwatch.rules.subjects import MAX_LOSS_S, Subject

GROUPING_S = 5.0
"""Subjects that match within this time of an incident's start share its event, except
at a line, where each crossing is counted."""
MAX_EVENT_S = 120.0
"""The event then ends. Its subjects raise no other until they have stopped matching."""

_TYPES_WITH_OUTSIDE_STATE = ("line_crossing", "abandoned_object")
"""The others need not follow a subject while it is outside their zone."""
_incident_ids = count()


@dataclass
class _Incident:
    started_s: float
    matched_s: float
    key: str = field(default_factory=lambda: f"rule {next(_incident_ids)}")


@dataclass
class _SubjectState:
    condition: Condition
    seen_s: float = -math.inf
    matched_s: float = -math.inf
    incident: _Incident | None = None


class Rule:
    def __init__(self, name: str, config: RuleConfig, line: Line | None) -> None:
        self.name, self.config, self.line = name, config, line
        self._states: dict[int, _SubjectState] = {}
        self._incidents: list[_Incident] = []

    def evaluate_frame(
        self, subjects: list[Subject], time_s: float, is_active: bool
    ) -> list[Trigger]:
        """Unless `is_active`, timers run but nothing matches."""
        matches: dict[str, list[Subject]] = {}
        all_tracks: tuple[Track, ...] = ()
        if self.config.type in _TYPES_WITH_OUTSIDE_STATE:
            all_tracks = tuple(subject.track for subject in subjects)
        elif (zone := self.config.zone) is not None:
            subjects = [subject for subject in subjects if zone in subject.zones]
        for subject in subjects:
            if not (state := self._states.get(subject.subject_id)):
                condition = CONDITIONS[self.config.type](self.config, self.line)
                state = self._states[subject.subject_id] = _SubjectState(condition)
            state.seen_s = time_s
            is_in_zone = self.config.zone is None or self.config.zone in subject.zones
            observation = Observation(subject.track, is_in_zone, time_s, all_tracks)
            if state.condition.update(observation) and is_active:
                incident = self._assign_incident(state, time_s)
                matches.setdefault(incident.key, []).append(subject)

        self._states = {
            subject_id: state
            for subject_id, state in self._states.items()
            if time_s - state.seen_s <= MAX_LOSS_S
        }
        self._incidents = [
            incident
            for incident in self._incidents
            if time_s - incident.matched_s <= MAX_ABSENCE_S
            and time_s - incident.started_s <= MAX_EVENT_S
        ]
        return [
            self._build_trigger(incident.key, matches.get(incident.key, []))
            for incident in self._incidents
        ]

    def _assign_incident(self, state: _SubjectState, time_s: float) -> _Incident:
        if not state.incident or time_s - state.matched_s > MAX_ABSENCE_S:
            grouping_s = 0 if self.config.type == "line_crossing" else GROUPING_S
            if not self._incidents or time_s - self._incidents[-1].started_s > grouping_s:
                self._incidents.append(_Incident(time_s, time_s))
            state.incident = self._incidents[-1]
        state.matched_s = state.incident.matched_s = time_s
        return state.incident

    def _build_trigger(self, key: str, subjects: list[Subject]) -> Trigger:
        if not subjects:
            return Trigger(key, "rule", None, rule=self.name)
        tracks = tuple(subject.track for subject in subjects)
        zones = sorted({zone for subject in subjects for zone in subject.zones})
        reason = Reason(
            self.config.type, self._describe_match(OBJECT_NOUNS[tracks[0].object_class])
        )
        region = compute_union([track.box for track in tracks])
        return Trigger(
            key, "rule", Explanation(reason, region, tracks, tuple(zones)), rule=self.name
        )

    def _describe_match(self, noun: str) -> str:
        location = f"in {self.config.zone or 'view'}"
        match self.config.type:
            case "intrusion":
                return f"{noun} {location}"
            case "line_crossing":
                return f"{noun} crossed {self.config.line}"
            case "loitering":
                return f"{noun} loitering {location}"
            case "abandoned_object":
                return f"an object left {location}"
            case "fall":
                return f"a person fell {location}"
