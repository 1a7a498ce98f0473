"""The action cue: TAR's class probabilities."""

import math
from dataclasses import dataclass, replace
from typing import Self

from shiftwatch.core.arrays import Float32Array
from shiftwatch.cues import flow_prediction
from shiftwatch.cues.action_stream import ActionCue
from shiftwatch.cues.histogram import LogHistograms
from shiftwatch.cues.interface import Activity, AnomalyContext, CueSpec, CueWindow, Reason
from shiftwatch.cues.level_model import BIN_COUNT, blend_window
from shiftwatch.features.grid import Region, find_peak_region

NAME = "tar"
NOISE_FLOOR = 1.4
ODDS_EXPONENT = 0.25
"""Puts the odds on the other cues' scale: 16 times the odds count as twice the speed."""
FULL_WEIGHT_PROBABILITY = 0.5
"""Below it the ratio fades to 0, so that the score has no step where TAR pauses."""
MIN_NAMING_PROBABILITY = 0.95


def compute_action_score(probabilities: Float32Array) -> float:
    """Returns the odds against the class "normal", raised to ODDS_EXPONENT."""
    p_normal = min(max(float(probabilities[0]), 1e-4), 1 - 1e-4)
    return math.pow((1 - p_normal) / p_normal, ODDS_EXPONENT)


@dataclass(frozen=True)
class ActionReference:
    level: float
    """The highest usual action score."""

    def compute_ratio(self, window: CueWindow) -> float:
        probabilities = window.outputs[NAME]
        weight = min((1 - float(probabilities[0])) / FULL_WEIGHT_PROBABILITY, 1)
        return weight * compute_action_score(probabilities) / self.level

    def locate_anomaly(self, window: CueWindow) -> Region:
        """TAR has no spatial output, so this is where the prediction error is highest."""
        return find_peak_region(blend_window(window, flow_prediction.NAME))

    def describe_anomaly(self, context: AnomalyContext) -> Reason | None:
        probabilities = context.window.outputs[NAME]
        class_index = 1 + int(probabilities[1:].argmax())
        if context.cue_ratios[NAME] <= 1 or probabilities[class_index] < MIN_NAMING_PROBABILITY:
            return None
        class_name = context.action_classes[class_index]
        article = "an" if class_name[:1] in "aeiou" else "a"
        return Reason(class_name, f"looks like {article} {class_name}", priority=4)

    def merge_with(self, other: Self) -> Self:
        return replace(self, level=max(self.level, other.level))


class ActionModel:
    def __init__(self) -> None:
        self._scores = LogHistograms(1, BIN_COUNT)
        self.counts = {"peaks": self._scores.counts}

    def add_sample(self, window: CueWindow, duration_s: float) -> None:
        self._scores.add_value(0, compute_action_score(window.outputs[NAME]), duration_s)

    def compute_reference(self, activity: Activity) -> ActionReference:
        level = self._scores.find_level_exceeded_by(activity.peak_tail_s)[0]
        return ActionReference(max(float(level), NOISE_FLOOR))


SPEC = CueSpec(NAME, 1, ActionModel, ActionCue)
