"""Subjects: tracks whose identity survives a short loss, with the zones that they are in."""

import math
from collections import defaultdict
from collections.abc import Iterable, Mapping
from dataclasses import dataclass, replace
from itertools import product

import cv2
import numpy as np

from shiftwatch.config.geometry import Point, Zone
from shiftwatch.core.arrays import Float32Array
from shiftwatch.core.records import ObjectClass
from shiftwatch.cues.interface import CueWindow
from shiftwatch.features.track_relations import compute_gap, compute_height, was_put_down
from shiftwatch.features.tracks import Track

MAX_LOSS_S = 4.0
"""A new track continues a subject that was lost within this time, if it appears beside it."""
MAX_LINK_GAP = 0.3
"""In heights of the lost box."""
MIN_CERTAIN_CONFIDENCE = 0.65
CLASSIFICATION_S = 1.5
"""A track's confidence rises over its first crops, so until this age its class is trusted."""
MAX_FRAGMENT_SIDE, MAX_FRAGMENT_DISTANCE = 0.12, 0.2
"""A box at the border that is smaller, and nearer to its origin, shows too little to classify."""
ZONE_GRID_SIZE = 16


def get_position(track: Track) -> Point:
    """Returns the bottom centre of the box."""
    return (track.box.left + track.box.right) / 2, track.box.bottom


def matches_classes(track: Track, classes: tuple[ObjectClass, ...]) -> bool:
    """A travelling object whose class is uncertain matches, so that an intruder is not missed."""
    if was_put_down(track):
        return False
    left, top, right, bottom = track.box
    if (
        track.touches_border
        and max(right - left, bottom - top) < MAX_FRAGMENT_SIDE
        and math.dist(track.origin, get_position(track)) < MAX_FRAGMENT_DISTANCE
    ):
        return track.object_class in classes and track.class_confidence >= MIN_CERTAIN_CONFIDENCE
    is_certain = track.object_class != "other" and (
        track.class_confidence >= MIN_CERTAIN_CONFIDENCE or track.age_s < CLASSIFICATION_S
    )
    return track.object_class in classes or (not is_certain and track.distance > 0)


def _find_cell(point: Iterable[float]) -> tuple[int, int]:
    x, y = point
    return int(x * ZONE_GRID_SIZE), int(y * ZONE_GRID_SIZE)


@dataclass(frozen=True, slots=True)
class Subject:
    subject_id: int
    track: Track
    zones: frozenset[str]


class SubjectLinker:
    def __init__(self, zones: Mapping[str, Zone]) -> None:
        self._contours_by_cell = defaultdict[tuple[int, int], dict[str, Float32Array]](dict)
        """The zones whose bounding box touches each cell of a grid."""
        for name, zone in zones.items():
            contour = np.array(zone, np.float32)
            first, last = _find_cell(contour.min(axis=0)), _find_cell(contour.max(axis=0))
            for cell in product(range(first[0], last[0] + 1), range(first[1], last[1] + 1)):
                self._contours_by_cell[cell][name] = contour
        self._last_seen: dict[int, tuple[Subject, float]] = {}
        """By track id: its subject, and the time."""

    def update_subjects(self, window: CueWindow, time_s: float) -> list[Subject]:
        current_ids = {track.track_id for track in window.tracks}
        # The window's last frame is 0.5 s ahead, so its classes rest on more crops.
        later_tracks = {track.track_id: track for track in (*window.neighbour_tracks, ())[-2]}
        subjects = []
        for track in window.tracks:
            previous = self._last_seen.get(track.track_id) or self._take_lost(track, current_ids)
            later = later_tracks.get(track.track_id, track)
            classified = replace(
                track, object_class=later.object_class, class_confidence=later.class_confidence
            )
            subject_id = previous[0].subject_id if previous else track.track_id
            subjects.append(Subject(subject_id, classified, self.find_zones(track)))
            self._last_seen[track.track_id] = subjects[-1], time_s
        self._last_seen = {
            track_id: entry
            for track_id, entry in self._last_seen.items()
            if time_s - entry[1] <= MAX_LOSS_S
        }
        return subjects

    def find_zones(self, track: Track) -> frozenset[str]:
        # An object at the edge of the frame belongs to a zone that was drawn just short of it.
        position = [min(max(coordinate, 0.01), 0.99) for coordinate in get_position(track)]
        return frozenset(
            name
            for name, contour in self._contours_by_cell[_find_cell(position)].items()
            if cv2.pointPolygonTest(contour, position, False) >= 0
        )

    def _take_lost(self, track: Track, current_ids: set[int]) -> tuple[Subject, float] | None:
        best_id, best_gap = None, math.inf
        for track_id, (subject, _) in self._last_seen.items():
            lost = subject.track
            # A track that ends at the border has left, and the next one there is a new visit.
            has_left = not all(0.02 < edge < 0.98 for edge in (lost.box.left, lost.box.right))
            if track_id in current_ids or has_left or was_put_down(track) != was_put_down(lost):
                continue
            gap = compute_gap(track, lost)
            if gap < min(best_gap, MAX_LINK_GAP * compute_height(lost)):
                best_id, best_gap = track_id, gap
        return None if best_id is None else self._last_seen.pop(best_id)
