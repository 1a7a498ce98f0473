"""A lighting profile: every cue's model, and the threshold's, for day or for night."""

from collections.abc import Mapping
from dataclasses import dataclass
from typing import cast

import numpy as np

from shiftwatch.core.arrays import Float64Array
from shiftwatch.cues import speed
from shiftwatch.cues.interface import DECAY_TIME_CONSTANT_S, CueReference, CueWindow
from shiftwatch.cues.registry import CUE_SPECS
from shiftwatch.scoring.threshold import AlarmThreshold, ThresholdEstimator

STILL_EVIDENCE_WEIGHT = 0.25
"""Time without motion counts this much towards lowering the minimum threshold."""


@dataclass(frozen=True)
class ScoringReference:
    """What frames are scored against, until it is recomputed from the baseline."""

    cues: Mapping[str, CueReference]
    threshold: AlarmThreshold

    def compute_ratios(self, window: CueWindow) -> dict[str, float]:
        return {name: reference.compute_ratio(window) for name, reference in self.cues.items()}


class LightingProfile:
    def __init__(self) -> None:
        self._models = {spec.name: spec.create_model() for spec in CUE_SPECS}
        self._speed_model = cast(speed.SpeedModel, self._models[speed.NAME])
        self.threshold_estimator = ThresholdEstimator()
        self.counts: dict[str, Float64Array] = {"threshold": self.threshold_estimator.peaks.counts}
        """All learnt state, by storage key."""
        for spec in CUE_SPECS:
            for name, counts in self._models[spec.name].counts.items():
                self.counts[f"{spec.state_key}.{name}"] = counts

    @property
    def observed_s(self) -> float:
        return self._speed_model.observed_s

    def add_sample(self, window: CueWindow, duration_s: float) -> None:
        for model in self._models.values():
            model.add_sample(window, duration_s)

    def add_counts(self, other: LightingProfile) -> None:
        for key, counts in self.counts.items():
            counts += other.counts[key]

    def apply_decay(self, elapsed_s: float) -> None:
        self.threshold_estimator.peaks.counts *= np.exp(-elapsed_s / DECAY_TIME_CONSTANT_S)
        for spec in CUE_SPECS:
            for counts in self._models[spec.name].counts.values():
                counts *= np.exp(-elapsed_s / spec.decay_time_constant_s)

    def compute_cue_references(self, incident_s: float) -> dict[str, CueReference]:
        activity = self._speed_model.compute_activity(incident_s)
        return {name: model.compute_reference(activity) for name, model in self._models.items()}

    def compute_threshold(self, alerts_per_day: float) -> AlarmThreshold:
        active_s = self._speed_model.active_s
        evidence_s = active_s + STILL_EVIDENCE_WEIGHT * (self.observed_s - active_s)
        return self.threshold_estimator.compute_threshold(evidence_s, alerts_per_day)
