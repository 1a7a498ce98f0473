"""The size cue: an object that is much larger than any other at that depth in the view."""

import math

import numpy as np

from shiftwatch.cues.histogram import LogHistograms
from shiftwatch.cues.interface import Activity, CueSpec, CueWindow, Reason
from shiftwatch.cues.level_model import BIN_COUNT
from shiftwatch.cues.track_model import (
    OBJECT_NOUNS,
    ZONE_ROWS,
    TrackModel,
    TrackScorer,
    is_moving,
    locate_track,
)
from shiftwatch.features.tracks import Track

NAME = "object_size"
MIN_CONFIDENCE = 0.7
MIN_ROW_EVIDENCE_S = 60.0
TAIL_FRACTION, MIN_TAIL_S = 0.01, 1.0


def _compute_size(track: Track) -> float:
    """Returns the geometric mean of the box's sides, in tenths of the frame."""
    left, top, right, bottom = track.box
    return 10 * math.sqrt(max((right - left) * (bottom - top), 0))


class ObjectSizeModel(TrackModel):
    """Rows stand for depth: on a ground plane, size depends on the bottom edge of the box."""

    def __init__(self) -> None:
        self._sizes = LogHistograms(ZONE_ROWS, BIN_COUNT)
        super().__init__(NAME, sizes=self._sizes.counts)

    def add_track(self, track: Track, duration_s: float) -> None:
        if is_moving(track):
            self._sizes.add_value(locate_track(track)[0], _compute_size(track), duration_s)

    def create_scorer(self, activity: Activity) -> TrackScorer:
        evidence_s = self._sizes.counts.sum(axis=1)
        tail_s = np.maximum(TAIL_FRACTION * evidence_s, max(MIN_TAIL_S, activity.incident_s))
        # Whatever is usual farther away is usual nearer too.
        levels = np.maximum.accumulate(self._sizes.find_level_exceeded_by(tail_s))
        row_levels = np.where(evidence_s >= MIN_ROW_EVIDENCE_S, levels, np.inf).tolist()

        def score_track(track: Track, window: CueWindow) -> float:
            # A large box of people, or of no clear class, is usually several objects together.
            is_single = track.object_class != "person" and track.class_confidence >= MIN_CONFIDENCE
            if not is_single or track.is_merged or not is_moving(track):
                return 0.0
            ratio = _compute_size(track) / float(row_levels[locate_track(track)[0]])
            return min(ratio, ratio**2)  # sizes near the level are common, and carry no evidence

        return score_track

    def describe_track(self, track: Track, window: CueWindow) -> Reason:
        text = f"{OBJECT_NOUNS[track.object_class]}, larger than anything usual here"
        return Reason("unusual_object", text, priority=1)


SPEC = CueSpec(NAME, 1, ObjectSizeModel)
