"""Evaluates one camera's rules, and counts the objects in its zones."""

from dataclasses import replace

from shiftwatch.config.rules import DEFAULT_OBJECTS, RuleSetConfig
from shiftwatch.config.schedule import is_within_schedule
from shiftwatch.core.clock import to_local_datetime
from shiftwatch.cues.interface import FrameCues
from shiftwatch.cues.triggers import Trigger
from shiftwatch.rules.rule import Rule
from shiftwatch.rules.subjects import Subject, SubjectLinker, matches_classes


class RuleEvaluator:
    _linker: SubjectLinker
    _rules: list[Rule]
    _subjects: list[Subject]

    def __init__(self, config: RuleSetConfig) -> None:
        self._config = config
        self.end_stream()

    @property
    def has_fall_rule(self) -> bool:
        return any(rule.type == "fall" for rule in self._config.rules.values())

    def evaluate_frame(self, cues: FrameCues) -> list[Trigger]:
        if not self._config.rules and not self._config.zones:
            return []
        time_s, local_time = cues.frame.time_s, to_local_datetime(cues.window.unix_time)
        self._subjects = self._linker.update_subjects(cues.window, time_s)
        fallen = [
            Subject(track.track_id, track, self._linker.find_zones(track))
            for track in cues.window.fallen
        ]
        triggers = []
        for rule in self._rules:
            subjects = fallen if rule.config.type == "fall" else self._subjects
            is_active = bool(subjects) and is_within_schedule(rule.config.schedule, local_time)
            triggers += rule.evaluate_frame(subjects, time_s, is_active)
        return triggers

    def add_zones(self, trigger: Trigger) -> Trigger:
        """Returns `trigger` with the zones that its objects are in."""
        if not self._config.zones or not (explanation := trigger.explanation):
            return trigger
        zones = {zone for track in explanation.tracks for zone in self._linker.find_zones(track)}
        return replace(trigger, explanation=replace(explanation, zones=tuple(sorted(zones))))

    def count_occupants(self) -> dict[str, int]:
        """Returns the number of people, vehicles and bicycles in each zone."""
        subjects = [
            subject for subject in self._subjects if matches_classes(subject.track, DEFAULT_OBJECTS)
        ]
        return {
            zone: sum(zone in subject.zones for subject in subjects) for zone in self._config.zones
        }

    def apply_config(self, config: RuleSetConfig) -> None:
        """Rules that have not changed keep their timers and their open events."""
        previous, self._config = self._config, config
        kept_rules = {(rule.name, rule.config, rule.line): rule for rule in self._rules}
        self._rules = [
            kept_rules.get((rule.name, rule.config, rule.line), rule)
            for rule in self._create_rules()
        ]
        if config.zones != previous.zones:
            self._linker = SubjectLinker(config.zones)

    def end_stream(self) -> None:
        self._linker, self._rules = SubjectLinker(self._config.zones), self._create_rules()
        self._subjects = []

    def _create_rules(self) -> list[Rule]:
        return [
            Rule(name, rule, self._config.lines.get(rule.line or ""))
            for name, rule in self._config.rules.items()
        ]
