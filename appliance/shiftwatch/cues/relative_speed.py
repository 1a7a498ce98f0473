"""The relative speed cue: speed in box heights per second, in which perspective cancels."""

import numpy as np

from shiftwatch.cues.histogram import LogHistograms
from shiftwatch.cues.interface import Activity, CueSpec, CueWindow, Reason
from shiftwatch.cues.level_model import BIN_COUNT
from shiftwatch.cues.track_model import OBJECT_NOUNS, TrackModel, TrackScorer, is_moving
from shiftwatch.features.tracks import OBJECT_CLASSES, Track

NAME = "relative_speed"
MIN_LEVEL = 1.1
"""A brisk walk."""
MIN_AGE_S = 1.0
MIN_CONFIDENCE = 0.5
"""Below it, the track may belong to a faster class."""
MIN_CLASS_EVIDENCE_S = 20.0
TAIL_FRACTION, MIN_TAIL_S = 0.01, 1.0


def _has_reliable_height(track: Track) -> bool:
    is_whole = not (track.touches_border or track.is_merged)
    return is_whole and track.age_s >= MIN_AGE_S and is_moving(track)


class RelativeSpeedModel(TrackModel):
    """Learns one level per class, for the whole view."""

    def __init__(self) -> None:
        self._speeds = LogHistograms(len(OBJECT_CLASSES), BIN_COUNT)
        super().__init__(NAME, speeds=self._speeds.counts)

    def add_track(self, track: Track, duration_s: float) -> None:
        if _has_reliable_height(track):
            class_index = OBJECT_CLASSES.index(track.object_class)
            self._speeds.add_value(class_index, track.relative_speed, duration_s)

    def create_scorer(self, activity: Activity) -> TrackScorer:
        evidence_s = self._speeds.counts.sum(axis=1)
        tail_s = np.maximum(TAIL_FRACTION * evidence_s, max(MIN_TAIL_S, activity.incident_s))
        levels = np.maximum(self._speeds.find_level_exceeded_by(tail_s), MIN_LEVEL)
        levels[evidence_s < MIN_CLASS_EVIDENCE_S] = np.inf
        class_levels = dict(zip(OBJECT_CLASSES, levels.tolist(), strict=True))

        def score_track(track: Track, window: CueWindow) -> float:
            is_uncertain = track.object_class != "other" and track.class_confidence < MIN_CONFIDENCE
            if is_uncertain or not _has_reliable_height(track):
                return 0.0
            return track.relative_speed / float(class_levels[track.object_class])

        return score_track

    def describe_track(self, track: Track, window: CueWindow) -> Reason:
        return Reason("fast", f"{OBJECT_NOUNS[track.object_class]}, faster than usual here", 1)


SPEC = CueSpec(NAME, 1, RelativeSpeedModel)
