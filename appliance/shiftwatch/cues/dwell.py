"""The dwell cue: an object that stays where objects only pass, or that someone has left."""

import numpy as np

from shiftwatch.cues.interface import Activity, CueSpec, CueWindow, Reason
from shiftwatch.cues.track_model import (
    OBJECT_NOUNS,
    ZONE_COLUMNS,
    ZONE_ROWS,
    TrackModel,
    TrackScorer,
    locate_track,
    reduce_neighbourhoods,
)
from shiftwatch.features.track_relations import find_attendants, was_put_down
from shiftwatch.features.tracks import Track

NAME = "dwell"
# The stationary time that has the ratio 1.
LEFT_OBJECT_LEVEL_S, PASSAGE_LEVEL_S, STOPPING_AREA_LEVEL_S = 5.0, 20.0, 40.0
# Only these ranges of stationary time are learnt. The long ones normally lie within an alarm, so
# repeated loitering cannot turn the cue off unless the baseline adapts, which is reported.
SHORT_STOP_S, LONG_STOP_S, MIN_STAY_S = (8.0, 12.0), (45.0, 70.0), 70.0
MAX_DWELL_S = 120.0
"""Later frames are neither scored nor learnt, so a parked object is one event."""
MIN_STOP_EVIDENCE_S, MIN_STAY_EVIDENCE_S = 12.0, 10.0
MAX_RATIO = 5.0


class DwellModel(TrackModel):
    def __init__(self) -> None:
        self._stop_s, self._stay_s = np.zeros((2, ZONE_ROWS, ZONE_COLUMNS))
        self._parking_s = np.zeros(1)
        super().__init__(NAME, stop_s=self._stop_s, stay_s=self._stay_s, parking_s=self._parking_s)

    def add_track(self, track: Track, duration_s: float) -> None:
        stationary_s = track.stationary_s
        if MIN_STAY_S <= stationary_s <= MAX_DWELL_S:
            self._stay_s[locate_track(track)] += duration_s
            self._parking_s[0] += duration_s * (track.object_class == "vehicle")
        elif any(start_s <= stationary_s < end_s for start_s, end_s in (SHORT_STOP_S, LONG_STOP_S)):
            self._stop_s[locate_track(track)] += duration_s

    def create_scorer(self, activity: Activity) -> TrackScorer:
        stop_s = reduce_neighbourhoods(self._stop_s, np.add) - activity.incident_s
        stay_s = reduce_neighbourhoods(self._stay_s, np.add) - activity.incident_s
        levels_s = np.where(stop_s >= MIN_STOP_EVIDENCE_S, STOPPING_AREA_LEVEL_S, PASSAGE_LEVEL_S)
        levels_s[stay_s >= MIN_STAY_EVIDENCE_S] = np.inf
        # Where one vehicle has parked, the next may take any other bay.
        allows_parking = bool(self._parking_s[0] >= MIN_STAY_EVIDENCE_S)

        def score_track(track: Track, window: CueWindow) -> float:
            if not 0 < track.stationary_s <= MAX_DWELL_S:
                return 0.0
            if allows_parking and track.object_class == "vehicle":
                return 0.0
            level_s = levels_s.item(locate_track(track))
            if was_put_down(track) and not find_attendants(track, window.tracks):
                level_s *= LEFT_OBJECT_LEVEL_S / PASSAGE_LEVEL_S
            return min(track.stationary_s / level_s, MAX_RATIO)

        return score_track

    def describe_track(self, track: Track, window: CueWindow) -> Reason:
        if was_put_down(track):
            return Reason("stationary", "an object was left, where nothing usually stays", 3)
        text = f"{OBJECT_NOUNS[track.object_class]}, staying where things usually only pass"
        return Reason("stationary", text, priority=2)


SPEC = CueSpec(NAME, 1, DwellModel)
