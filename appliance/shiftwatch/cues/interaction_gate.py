"""Decides from tracks that no two people can be interacting, so that TAR need not run."""

import math

from shiftwatch.features.boxes import compute_area
from shiftwatch.features.extractor import FrameFeatures
from shiftwatch.features.grid import GRID_COLUMNS, GRID_ROWS
from shiftwatch.features.track_relations import (
    MIN_UPRIGHT_ASPECT_RATIO,
    compute_gap,
    compute_height,
)
from shiftwatch.features.tracks import Track

MAX_AREA_GROWTH = 2.5
"""A box that grows by more than this since it was upright may contain a second person."""
MIN_SEPARATION = 0.25
"""Between two boxes, in heights of the taller one."""
MAX_UNTRACKED_SPEED = 0.15


def _are_separate(tracks: list[Track]) -> bool:
    """Sweeps from left to right, so that a crowd does not cost a test for every pair."""
    tracks = sorted(tracks, key=lambda track: track.box.left)
    max_gap = MIN_SEPARATION * max(map(compute_height, tracks), default=0)
    for index, first in enumerate(tracks, 1):
        for second in tracks[index:]:
            if second.box.left - first.box.right > max_gap:
                break
            height = max(compute_height(first), compute_height(second))
            if compute_gap(first, second) <= MIN_SEPARATION * height:
                return False
    return True


def _has_untracked_motion(features: FrameFeatures) -> bool:
    speeds = features.cell_speeds.copy()
    for track in features.tracks:
        left, top, right, bottom = track.box
        rows = slice(max(int(top * GRID_ROWS) - 1, 0), math.ceil(bottom * GRID_ROWS) + 1)
        first_column = max(int(left * GRID_COLUMNS) - 1, 0)
        speeds[rows, first_column : math.ceil(right * GRID_COLUMNS) + 1] = 0
    return bool(speeds.max() > MAX_UNTRACKED_SPEED)


class InteractionGate:
    """One instance per camera. It errs towards running TAR."""

    def __init__(self) -> None:
        self._upright_areas: dict[int, float] = {}
        """By track id: the box's area when it last had the shape of one standing person."""

    def allows_interaction(self, features: FrameFeatures) -> bool:
        """Call it for every frame."""
        self._upright_areas = {
            track.track_id: self._update_upright_area(track) for track in features.tracks
        }
        people = [track for track in features.tracks if track.object_class != "vehicle"]
        are_all_single = all(
            compute_area(track.box) < MAX_AREA_GROWTH * self._upright_areas[track.track_id]
            for track in people
        )
        return not (
            features.tracks
            and are_all_single
            and _are_separate(people)
            and not _has_untracked_motion(features)
        )

    def _update_upright_area(self, track: Track) -> float:
        if track.is_merged:
            return 0.0
        if track.aspect_ratio >= MIN_UPRIGHT_ASPECT_RATIO:
            return compute_area(track.box)
        return self._upright_areas.get(track.track_id, 0.0)
