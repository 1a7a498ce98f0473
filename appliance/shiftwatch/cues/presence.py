"""The presence cue: an object where there are none, however slow or dim it is."""

import numpy as np

from shiftwatch.cues.interface import Activity, CueSpec, CueWindow, Reason
from shiftwatch.cues.track_model import (
    OBJECT_NOUNS,
    ZONE_COLUMNS,
    ZONE_ROWS,
    TrackModel,
    TrackScorer,
    is_moving,
    locate_track,
    reduce_neighbourhoods,
)
from shiftwatch.features.grid import GRID_COLUMNS, GRID_ROWS
from shiftwatch.features.tracks import Track

NAME = "presence"
MAX_RATIO = 4.0
MAX_EMPTY_S, MAX_EMPTY_FRACTION = 2.0, 0.0002
"""An area is empty if objects were seen in it for less than the longer of these."""
FEW_ZONE_COUNT, MANY_ZONE_COUNT = 3, 11
"""While objects have been confined to few zones, every other zone has the full MAX_RATIO."""
HALF_RATIO_S = 4 * 3600.0
"""If they use many zones, an empty one has half of MAX_RATIO after this much observation."""
MAX_ACTIVE_FRACTION = 0.02
"""A cell with more motion than this is not empty, even if nothing in it could be tracked."""
MAX_PAUSE_S = 30.0
"""An object that stops for longer is left to the dwell cue."""


class PresenceModel(TrackModel):
    def __init__(self) -> None:
        self._zone_s = np.zeros((ZONE_ROWS, ZONE_COLUMNS))
        super().__init__(NAME, zone_s=self._zone_s)

    def add_track(self, track: Track, duration_s: float) -> None:
        if is_moving(track):
            self._zone_s[locate_track(track)] += duration_s

    def create_scorer(self, activity: Activity) -> TrackScorer:
        observed_s = float(self._observed_s[0])
        max_empty_s = max(MAX_EMPTY_S, MAX_EMPTY_FRACTION * observed_s)
        ratios = MAX_RATIO * (reduce_neighbourhoods(self._zone_s, np.add) < max_empty_s)
        used_zone_count = np.count_nonzero(self._zone_s > max_empty_s / 10)
        confinement = np.interp(used_zone_count, (FEW_ZONE_COUNT, MANY_ZONE_COUNT), (1, 0))
        ratios *= max(confinement, observed_s / (observed_s + HALF_RATIO_S))
        is_active = activity.cell_active_s > MAX_ACTIVE_FRACTION * activity.observed_s
        cells = is_active.reshape(
            ZONE_ROWS, GRID_ROWS // ZONE_ROWS, -1, GRID_COLUMNS // ZONE_COLUMNS
        )
        ratios[cells.any(axis=(1, 3))] = 0

        def score_track(track: Track, window: CueWindow) -> float:
            is_present = track.distance > 0 and track.stationary_s < MAX_PAUSE_S
            return ratios.item(locate_track(track)) if is_present else 0.0

        return score_track

    def describe_track(self, track: Track, window: CueWindow) -> Reason:
        text = f"{OBJECT_NOUNS[track.object_class]}, where there is usually no movement"
        return Reason("presence", text, priority=1)


SPEC = CueSpec(NAME, 1, PresenceModel)
