"""Assigns a frame's blobs to tracks, through fragmentation, splits and merges."""

from collections.abc import Sequence
from dataclasses import dataclass, field

import numpy as np

from shiftwatch.features.boxes import (
    PixelBox,
    compute_area,
    compute_intersection,
    compute_intersections,
    expand_box,
)
from shiftwatch.features.foreground import Blob
from shiftwatch.features.track_state import TrackState

MIN_MATCH_SCORE = 0.08
# Above MIN_PREFERRED_SCORE, a confirmed track is preferred to a candidate by this much.
MIN_PREFERRED_SCORE, CONFIRMED_BONUS = 0.15, 0.3
# The score of a blob of the right height anywhere within a coasting track's gate.
REAPPEARANCE_SCORE = 0.25
# A confirmed track joins a blob that another has taken if the blob covers this fraction of it.
MIN_MERGE_COVERAGE = 0.4
# A blob is a fragment of a track if this fraction of it lies within the track's predicted box.
MIN_FRAGMENT_COVERAGE = 0.6
# Blobs that are further apart than these fractions of the track's height are separate objects.
MAX_GAP, MAX_UPRIGHT_VERTICAL_GAP = 0.06, 0.3
# A track is upright if its height is this multiple of its width. Clothing cuts it horizontally.
MIN_UPRIGHT_ASPECT_RATIO = 1.7


@dataclass(slots=True)
class Match:
    """Tracks and the blobs that they occupy. The best-matching of each comes first."""

    states: list[TrackState]
    blobs: list[Blob]


@dataclass(slots=True)
class Association:
    matches: list[Match] = field(default_factory=list)
    unmatched_blobs: list[tuple[Blob, TrackState | None]] = field(default_factory=list)
    """Each with the track from which it split, if any."""


def associate_blobs(states: Sequence[TrackState], blobs: Sequence[Blob]) -> Association:
    """Matches greedily by overlap with each track's predicted box, confirmed tracks first."""
    if not states or not blobs:
        return Association([], [(blob, None) for blob in blobs])
    gates = [_compute_gate(state) for state in states]
    intersections = compute_intersections(gates, [blob.box for blob in blobs])
    state_indices, blob_indices = np.nonzero(intersections)
    pairs = []
    for state_index, blob_index, overlap in zip(
        state_indices.tolist(),
        blob_indices.tolist(),
        intersections[state_indices, blob_indices].tolist(),
        strict=True,
    ):
        union = compute_area(gates[state_index]) + compute_area(blobs[blob_index].box) - overlap
        state, box = states[state_index], blobs[blob_index].box
        priority = overlap / union
        if state.track_id:
            if state.is_coasting and 0.6 < (box[3] - box[1]) / state.height < 1.5:
                priority = max(priority, REAPPEARANCE_SCORE * overlap / compute_area(box))
            if priority > MIN_PREFERRED_SCORE:
                priority += CONFIRMED_BONUS
        pairs.append((priority, state_index, blob_index, overlap))
    pairs.sort(reverse=True)

    by_state: dict[int, Match] = {}
    by_blob: dict[int, Match] = {}
    association = Association()
    for priority, state_index, blob_index, _ in pairs:
        if (
            priority >= MIN_MATCH_SCORE
            and state_index not in by_state
            and blob_index not in by_blob
        ):
            match = Match([states[state_index]], [blobs[blob_index]])
            by_state[state_index] = by_blob[blob_index] = match
            association.matches.append(match)

    parents: dict[int, TrackState] = {}
    for _, state_index, blob_index, overlap in pairs:
        state, blob = states[state_index], blobs[blob_index]
        if state_index not in by_state:
            coverage = compute_intersection(state.box, blob.box) / compute_area(state.box)
            if state.track_id and blob_index in by_blob and coverage >= MIN_MERGE_COVERAGE:
                by_state[state_index] = by_blob[blob_index]
                by_blob[blob_index].states.append(state)
        elif blob_index not in by_blob:
            match = by_state[state_index]
            is_inside = overlap >= MIN_FRAGMENT_COVERAGE * compute_area(blob.box)
            if is_inside and any(_is_fragment(blob, member, state) for member in match.blobs):
                by_blob[blob_index] = match
                match.blobs.append(blob)
            elif state.observation_count > 3 or state.track_id:
                parents.setdefault(blob_index, state)
    association.unmatched_blobs = [
        (blob, parents.get(index)) for index, blob in enumerate(blobs) if index not in by_blob
    ]
    return association


def _compute_gate(state: TrackState) -> PixelBox:
    """The predicted box with a margin, which is wider while the position is uncertain."""
    margin = 1.5 + (0.35 if state.observation_count == 1 else 0.05) * state.height
    if state.is_coasting and state.track_id:
        # An object that passes behind another slows in the image before it disappears.
        horizontal = min(abs(state.velocity_x) * state.unobserved_s, state.height)
        vertical = min(abs(state.velocity_y) * state.unobserved_s, state.height)
        return expand_box(state.box, margin + horizontal, margin + vertical)
    return expand_box(state.box, margin, margin)


def _is_fragment(blob: Blob, member: Blob, state: TrackState) -> bool:
    """True if `blob` and `member`, which belongs to the track, are parts of one object."""
    first, second = blob.box, member.box
    horizontal_gap = max(first[0] - second[2], second[0] - first[2])
    vertical_gap = max(first[1] - second[3], second[1] - first[3])
    if state.height >= MIN_UPRIGHT_ASPECT_RATIO * state.width and horizontal_gap <= 0:
        return vertical_gap <= MAX_UPRIGHT_VERTICAL_GAP * state.height
    is_minor = min(blob.area, member.area) < 0.3 * max(blob.area, member.area)
    is_nested = compute_intersection(first, second) > 0.4 * compute_area(first)
    return is_nested or (is_minor and max(horizontal_gap, vertical_gap) <= MAX_GAP * state.height)


def locate_merged_boxes(states: Sequence[TrackState], shared_box: PixelBox) -> list[PixelBox]:
    """Positions tracks inside `shared_box`, each with the size that it had on its own."""
    horizontal = _locate_intervals(
        [((state.box[0] + state.box[2]) / 2, state.width) for state in states],
        shared_box[0],
        shared_box[2],
    )
    vertical = _locate_intervals(
        [((state.box[1] + state.box[3]) / 2, state.height) for state in states],
        shared_box[1],
        shared_box[3],
    )
    return [
        (left, top, right, bottom)
        for (left, right), (top, bottom) in zip(horizontal, vertical, strict=True)
    ]


def _locate_intervals(
    intervals: list[tuple[float, float]], start: float, end: float
) -> list[tuple[float, float]]:
    """Moves (centre, length) intervals into start..end, and the outermost towards its ends."""
    lengths = [min(length, end - start) for _, length in intervals]
    starts = [
        min(max(centre - length / 2, start), end - length)
        for (centre, _), length in zip(intervals, lengths, strict=True)
    ]
    ends = [position + length for position, length in zip(starts, lengths, strict=True)]
    first, last = starts.index(min(starts)), ends.index(max(ends))
    starts[first] -= min(starts[first] - start, lengths[first] / 2) / 2
    starts[last] += min(end - ends[last], lengths[last] / 2) / 2
    return [(position, position + length) for position, length in zip(starts, lengths, strict=True)]
