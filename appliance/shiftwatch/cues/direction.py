"""The direction cue: an object that moves against the only direction seen at its location."""

import math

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
from shiftwatch.features.tracks import Track

NAME = "direction"
HEADING_COUNT = 8
MIN_RELATIVE_SPEED = 0.15
MIN_TRAVEL = 0.06
"""The displacement along the heading, as a fraction of the frame, from which a track counts."""
USUAL_PASS_COUNT = 2.5
"""With this many passes in the opposite direction and none in its own, a track's ratio is 1."""
SAME_DIRECTION_WEIGHT = 10
MAX_RATIO = 4.0


def _compute_heading(track: Track) -> int | None:
    if not is_moving(track) or track.relative_speed < MIN_RELATIVE_SPEED:
        return None
    return round(math.atan2(*track.velocity[::-1]) / math.tau * HEADING_COUNT) % HEADING_COUNT


def _is_leaving_origin(track: Track) -> bool:
    velocity_x, velocity_y = track.velocity
    offset_x = (track.box.left + track.box.right) / 2 - track.origin[0]
    offset_y = track.box.bottom - track.origin[1]
    return offset_x * velocity_x + offset_y * velocity_y >= MIN_TRAVEL * math.hypot(*track.velocity)


class DirectionModel(TrackModel):
    def __init__(self) -> None:
        self._passes = np.zeros((ZONE_ROWS, ZONE_COLUMNS, HEADING_COUNT))
        """Path length in cells, so one object that crosses a cell adds about 1."""
        super().__init__(NAME, passes=self._passes)

    def add_track(self, track: Track, duration_s: float) -> None:
        if (heading := _compute_heading(track)) is not None:
            velocity_x, velocity_y = track.velocity
            cells_per_s = math.hypot(velocity_x * ZONE_COLUMNS, velocity_y * ZONE_ROWS)
            self._passes[*locate_track(track), heading] += cells_per_s * duration_s

    def create_scorer(self, activity: Activity) -> TrackScorer:
        # Opposite passes count within 135 degrees, and those that make a heading usual within 225.
        sectors = self._passes + np.roll(self._passes, 1, 2) + np.roll(self._passes, -1, 2)
        wide_sectors = sectors + np.roll(self._passes, 2, 2) + np.roll(self._passes, -2, 2)
        same_passes = reduce_neighbourhoods(wide_sectors, np.maximum)
        # A track is confirmed about a cell after it enters, which is where its opposite leaves.
        nearby_sectors = np.maximum(sectors, reduce_neighbourhoods(sectors, np.maximum) / 2)
        opposite_passes = np.roll(nearby_sectors, HEADING_COUNT // 2, 2)
        odds = opposite_passes / (USUAL_PASS_COUNT * (1 + SAME_DIRECTION_WEIGHT * same_passes))
        ratios = np.minimum(np.sqrt(odds), MAX_RATIO)

        def score_track(track: Track, window: CueWindow) -> float:
            heading = (
                _compute_heading(track)
                if not track.is_merged and _is_leaving_origin(track)
                else None
            )
            return 0.0 if heading is None else ratios.item(*locate_track(track), heading)

        return score_track

    def describe_track(self, track: Track, window: CueWindow) -> Reason:
        text = f"{OBJECT_NOUNS[track.object_class]}, moving against the usual direction"
        return Reason("wrong_way", text, priority=2)


SPEC = CueSpec(NAME, 1, DirectionModel)
