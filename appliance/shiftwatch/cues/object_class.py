"""The class cue: an object of a class that is rare in the view."""

import math

import numpy as np

from shiftwatch.cues.interface import Activity, CueSpec, CueWindow, Reason
from shiftwatch.cues.track_model import OBJECT_NOUNS, TrackModel, TrackScorer, is_moving
from shiftwatch.features.tracks import OBJECT_CLASSES, Track

NAME = "object_class"
USUAL_CLASS_FRACTION = 0.06
"""A class with this fraction of all object time has the ratio 1; with its square, 2."""
PRIOR_CLASS_S = 4.0
"""Added to each class, about one track, so that a few objects make no class rare."""
MIN_CONFIDENCE, FULL_CONFIDENCE = 0.55, 0.8

_PLURALS = {"person": "people", "vehicle": "vehicles", "bicycle": "bicycles", "animal": "animals"}


class ObjectClassModel(TrackModel):
    def __init__(self) -> None:
        self._class_s = np.zeros(len(OBJECT_CLASSES))
        super().__init__(NAME, class_s=self._class_s)

    def add_track(self, track: Track, duration_s: float) -> None:
        if is_moving(track):
            self._class_s[OBJECT_CLASSES.index(track.object_class)] += duration_s

    def create_scorer(self, activity: Activity) -> TrackScorer:
        total_s = float(self._class_s.sum()) + PRIOR_CLASS_S
        class_s = np.maximum(self._class_s - activity.incident_s, 0) + PRIOR_CLASS_S
        rarities = np.log(class_s / total_s) / math.log(USUAL_CLASS_FRACTION)
        ratios = dict(zip(OBJECT_CLASSES, rarities.tolist(), strict=True)) | {"other": 0.0}

        def score_track(track: Track, window: CueWindow) -> float:
            weight = (track.class_confidence - MIN_CONFIDENCE) / (FULL_CONFIDENCE - MIN_CONFIDENCE)
            return ratios[track.object_class] * min(max(weight, 0), 1) if is_moving(track) else 0.0

        return score_track

    def describe_track(self, track: Track, window: CueWindow) -> Reason:
        noun = OBJECT_NOUNS[track.object_class]
        min_usual_s = USUAL_CLASS_FRACTION * self._class_s.sum()
        usual = [
            _PLURALS[name]
            for name, class_s in zip(OBJECT_CLASSES, self._class_s, strict=True)
            if name not in ("other", track.object_class) and class_s >= min_usual_s
        ]
        context = f"where there are usually only {' and '.join(usual)}" if usual else "rare here"
        return Reason("unusual_object", f"{noun}, {context}", priority=2)


SPEC = CueSpec(NAME, 1, ObjectClassModel)
