"""The time cue: an object at an hour of the day, or of the week, that is usually empty."""

import time

import numpy as np

from shiftwatch.core.arrays import BoolArray, Float64Array
from shiftwatch.cues.interface import Activity, CueSpec, CueWindow, Reason
from shiftwatch.cues.track_model import (
    OBJECT_NOUNS,
    ZONE_COLUMNS,
    ZONE_ROWS,
    TrackModel,
    TrackScorer,
    is_moving,
    locate_track,
)
from shiftwatch.features.tracks import Track

NAME = "time_of_day"
UNUSUAL_RATIO = 3.0
MIN_VISIT_COUNT = 2.5
"""An hour must have been observed on three days, or in three weeks. The counts decay."""
MAX_OCCUPIED_FRACTION = 0.1
"""Of the visits to an hour and to each adjacent one."""
AREA_ROWS, AREA_COLUMNS = 2, 3
"""Areas are counted separately, so that a street in one corner leaves the others quiet."""
MIN_VALID_TIME = 1_600_000_000
"""A device without a clock battery starts in 1970."""
DECAY_TIME_CONSTANT_S = 16 * 7 * 86_400.0


def _find_hour_of_week(unix_time: float) -> int:
    local_time = time.localtime(unix_time)
    return 24 * local_time.tm_wday + local_time.tm_hour


def _locate_area(track: Track) -> int:
    row, column = locate_track(track)
    return row * AREA_ROWS // ZONE_ROWS * AREA_COLUMNS + column * AREA_COLUMNS // ZONE_COLUMNS


def _find_empty_hours(visits: Float64Array, occupied: Float64Array) -> BoolArray:
    """(hours, 1) and (hours, areas) -> (hours, areas)"""
    fractions = occupied / np.maximum(visits, 1e-9)
    nearby_fractions = np.max([np.roll(fractions, shift, 0) for shift in (-1, 0, 1)], axis=0)
    return np.asarray((visits >= MIN_VISIT_COUNT) & (nearby_fractions < MAX_OCCUPIED_FRACTION))


class TimeOfDayModel(TrackModel):
    """Counts how often each hour of the week was observed, and each area occupied in it."""

    def __init__(self) -> None:
        self._visits = np.zeros((7 * 24, 1))
        self._occupied = np.zeros((7 * 24, AREA_ROWS * AREA_COLUMNS))
        super().__init__(NAME, visits=self._visits, occupied=self._occupied)
        self._hour_start, self._hour_of_week = -np.inf, 0
        self._uncounted_areas: set[int] = set()

    def add_sample(self, window: CueWindow, duration_s: float) -> None:
        unix_time = window.unix_time
        if unix_time > MIN_VALID_TIME and not 0 <= unix_time - self._hour_start < 3600:
            local_time = time.localtime(unix_time)
            self._hour_start = int(unix_time) - 60 * local_time.tm_min - local_time.tm_sec
            self._hour_of_week = _find_hour_of_week(unix_time)
            self._visits[self._hour_of_week] += 1
            self._uncounted_areas = set(range(AREA_ROWS * AREA_COLUMNS))
        super().add_sample(window, duration_s)

    def add_track(self, track: Track, duration_s: float) -> None:
        if is_moving(track) and (area := _locate_area(track)) in self._uncounted_areas:
            self._uncounted_areas.remove(area)
            self._occupied[self._hour_of_week, area] += 1

    def create_scorer(self, activity: Activity) -> TrackScorer:
        is_empty = self._find_empty_daily() | _find_empty_hours(self._visits, self._occupied)
        # An area that is empty at all hours is the presence cue's case.
        is_empty &= self._occupied.sum(axis=0) >= MIN_VISIT_COUNT

        def score_track(track: Track, window: CueWindow) -> float:
            if window.unix_time <= MIN_VALID_TIME or not is_moving(track):
                return 0.0
            hour = _find_hour_of_week(window.unix_time)
            return UNUSUAL_RATIO if is_empty[hour, _locate_area(track)] else 0.0

        return score_track

    def describe_track(self, track: Track, window: CueWindow) -> Reason:
        hour = _find_hour_of_week(window.unix_time)
        period = "day" if self._find_empty_daily()[hour, _locate_area(track)] else "week"
        text = (
            f"{OBJECT_NOUNS[track.object_class]}, at a time of the {period} that is usually quiet"
        )
        return Reason("unusual_time", text, priority=2)

    def _find_empty_daily(self) -> BoolArray:
        """(7 * 24, areas): whether the hour is empty over all days of the week together."""
        visits = self._visits.reshape(7, 24, -1).sum(axis=0)
        occupied = self._occupied.reshape(7, 24, -1).sum(axis=0)
        return np.tile(_find_empty_hours(visits, occupied), (7, 1))


SPEC = CueSpec(NAME, 1, TimeOfDayModel, decay_time_constant_s=DECAY_TIME_CONSTANT_S)
