"""What the cues that score tracks have in common. They have no per-frame outputs of their own."""

from abc import ABC, abstractmethod
from collections.abc import Callable
from dataclasses import dataclass, replace
from statistics import median_low
from typing import Self

import numpy as np

from shiftwatch.core.arrays import Float64Array
from shiftwatch.cues.interface import Activity, AnomalyContext, CueWindow, Reason
from shiftwatch.features.grid import FULL_FRAME, Region
from shiftwatch.features.tracks import Track

type TrackScorer = Callable[[Track, CueWindow], float]

MIN_OBSERVED_FRACTION, SUFFICIENT_OBSERVED_S = 0.8, 86_400.0
"""A cue that is newer than its baseline stays off until it has observed one of these."""
MIN_DESCRIBED_RATIO = 1.3
"""From this ratio a track cue describes the event, even if a motion cue's ratio is higher."""
MIN_SMOOTHED_RATIO = 0.7
"""Lower ratios cannot raise an alarm, so their median over time is not computed."""
MAX_MOVING_STATIONARY_S = 3.0
ZONE_ROWS, ZONE_COLUMNS = 6, 10

OBJECT_NOUNS = {
    "person": "a person",
    "vehicle": "a vehicle",
    "bicycle": "a bicycle",
    "animal": "an animal",
    "other": "an object",
}


def is_moving(track: Track) -> bool:
    return track.is_observed and track.distance > 0 and track.stationary_s < MAX_MOVING_STATIONARY_S


def locate_track(track: Track) -> tuple[int, int]:
    """Returns the row and column of the bottom centre of the box, in ZONE_ROWS x ZONE_COLUMNS."""
    left, _, right, bottom = track.box
    row, column = int(bottom * ZONE_ROWS), int((left + right) / 2 * ZONE_COLUMNS)
    return min(max(row, 0), ZONE_ROWS - 1), min(max(column, 0), ZONE_COLUMNS - 1)


def reduce_neighbourhoods(values: Float64Array, reduction: np.ufunc) -> Float64Array:
    """(ZONE_ROWS, ZONE_COLUMNS, ...) -> the same shape, reduced over each 3x3 neighbourhood."""
    for axis in (0, 1):
        source, values = values.swapaxes(0, axis), values.copy()
        target = values.swapaxes(0, axis)
        reduction(target[1:], source[:-1], out=target[1:])
        reduction(target[:-1], source[1:], out=target[:-1])
    return values


@dataclass(frozen=True)
class TrackReference:
    name: str
    scorers: tuple[TrackScorer, ...]
    """One per lighting profile; a track's ratio is the lowest. Empty while the cue is off."""
    describe_track: Callable[[Track, CueWindow], Reason]

    def compute_ratio(self, window: CueWindow) -> float:
        return self._find_top_track(window)[0]

    def locate_anomaly(self, window: CueWindow) -> Region:
        track = self._find_top_track(window)[1]
        return track.box if track else FULL_FRAME

    def describe_anomaly(self, context: AnomalyContext) -> Reason | None:
        ratio = context.cue_ratios[self.name]
        if ratio < min(MIN_DESCRIBED_RATIO, max(context.cue_ratios.values())):
            return None
        track = self._find_top_track(context.window)[1]
        return self.describe_track(track, context.window) if track else None

    def merge_with(self, other: Self) -> Self:
        are_both_on = self.scorers and other.scorers
        return replace(self, scorers=self.scorers + other.scorers if are_both_on else ())

    def _find_top_track(self, window: CueWindow) -> tuple[float, Track | None]:
        top_ratio, top_track = 0.0, None
        for track in window.tracks if self.scorers else ():
            ratio = self._score_track(track, window)
            if ratio >= MIN_SMOOTHED_RATIO:
                ratio = self._smooth_ratio(track.track_id, window)
            if ratio > top_ratio:
                top_ratio, top_track = ratio, track
        return top_ratio, top_track

    def _score_track(self, track: Track, window: CueWindow) -> float:
        if len(self.scorers) == 1:
            return self.scorers[0](track, window)
        return min([scorer(track, window) for scorer in self.scorers])

    def _smooth_ratio(self, track_id: int, window: CueWindow) -> float:
        """Returns the median over neighbouring frames, with 0 where the track is absent."""
        ratios = [
            sum(self._score_track(track, window) for track in tracks if track.track_id == track_id)
            for tracks in window.neighbour_tracks
        ]
        return median_low(ratios)


class TrackModel(ABC):
    def __init__(self, name: str, **counts: Float64Array) -> None:
        self._name, self._observed_s = name, np.zeros(1)
        self.counts = {"observed_s": self._observed_s, **counts}

    def add_sample(self, window: CueWindow, duration_s: float) -> None:
        self._observed_s[0] += duration_s
        for track in window.tracks:
            self.add_track(track, duration_s)

    def compute_reference(self, activity: Activity) -> TrackReference:
        required_s = min(MIN_OBSERVED_FRACTION * activity.observed_s, SUFFICIENT_OBSERVED_S)
        is_on = self._observed_s[0] > required_s
        scorers = (self.create_scorer(activity),) if is_on else ()
        return TrackReference(self._name, scorers, self.describe_track)

    @abstractmethod
    def add_track(self, track: Track, duration_s: float) -> None: ...

    @abstractmethod
    def create_scorer(self, activity: Activity) -> TrackScorer:
        """The result must not change when more samples are added."""

    @abstractmethod
    def describe_track(self, track: Track, window: CueWindow) -> Reason: ...
