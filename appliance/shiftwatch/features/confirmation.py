"""Decides whether a candidate track is an object, and not lighting, weather or foliage."""

import math
from collections.abc import Iterable
from enum import Enum, auto

import cv2

from shiftwatch.features.blob_appearance import BlobAppearance
from shiftwatch.features.foreground import BackgroundModel, Blob
from shiftwatch.features.track_state import TrackState

MIN_OBSERVATION_COUNT, MIN_AGE_S = 3, 0.38
MIN_SIDE_PIXELS, MIN_SINGLE_FRAME_SIDE_PIXELS = 6, 16
# Required net translation: this fraction of the box's shorter side, within the pixel limits.
MIN_DISPLACEMENT, DISPLACEMENT_LIMITS_PIXELS = 0.6, (4.5, 10.0)
# Net translation divided by path length. Foliage and noise oscillate.
MIN_STRAIGHTNESS, MIN_FLOW_STRAIGHTNESS = 0.5, 0.7
MAX_SHAPE_CHANGE, MAX_SHAPE_CHANGE_WITHOUT_FLOW = 0.25, 0.12
MIN_AGE_WITHOUT_FLOW_S, MIN_DISPLACEMENT_WITHOUT_FLOW_PIXELS = 0.95, 7.0
# An object that split from a confirmed track needs no motion once it has lasted this long.
MIN_DEPOSIT_S = 1.5
# Squared length divided by area. A person is about 4, and a strand of web far more.
MAX_ELONGATION = 11.0

MIN_OBJECT_EDGE_RATIO, MAX_GHOST_EDGE_RATIO = 0.5, 0.44
MAX_TEXTURE_CORRELATION, MAX_DEPOSIT_TEXTURE_CORRELATION = 0.7, 0.45
MAX_GHOST_CHANGE = 0.2
MIN_CONTRAST, MIN_DEPOSIT_CONTRAST = 1.35, 1.25
MAX_CLUTTER = 0.1
GHOST_CHECK_INTERVAL_S = 0.45

# It is snowing when this many small blobs fall at once.
MIN_PARTICLE_COUNT, MAX_PARTICLE_SIDE_PIXELS = 7, 26


class Decision(Enum):
    UNDECIDED = auto()
    OBJECT = auto()
    BACKGROUND = auto()


def evaluate_candidate(
    state: TrackState, background: BackgroundModel, time_s: float, particle_count: float
) -> Decision:
    """Evaluates an unconfirmed track that was observed at `time_s`.

    `particle_count` is the recent maximum of `count_falling_particles`.
    """
    age_s = time_s - state.started_s
    if state.observation_count < MIN_OBSERVATION_COUNT or age_s < MIN_AGE_S:
        return Decision.UNDECIDED
    is_solid = max(state.width, state.height) >= MIN_SIDE_PIXELS
    is_solid = is_solid and state.shape_change <= MAX_SHAPE_CHANGE
    has_travelled = is_solid and _has_travelled(state, age_s)
    if not has_travelled and time_s - state.verified_s < GHOST_CHECK_INTERVAL_S:
        return Decision.UNDECIDED
    state.verified_s = time_s
    appearance = background.measure_appearance(state.blob)
    # The cheapest conditions come first.
    if has_travelled:
        is_object = (
            appearance.contrast >= MIN_CONTRAST
            and (_has_left_origin(state) or appearance.clutter < MAX_CLUTTER)
            and not _is_precipitation(state, appearance, particle_count)
            and not is_strand(state.blob)
            and appearance.edge_ratio >= MIN_OBJECT_EDGE_RATIO
            and appearance.texture_correlation <= MAX_TEXTURE_CORRELATION
        )
    elif is_ghost(appearance):
        return Decision.BACKGROUND
    else:
        is_object = (
            is_solid
            and state.parent_id is not None
            and age_s >= MIN_DEPOSIT_S
            and appearance.contrast >= MIN_DEPOSIT_CONTRAST
            and not is_strand(state.blob)
            and appearance.edge_ratio >= MIN_OBJECT_EDGE_RATIO
            and appearance.texture_correlation <= MAX_DEPOSIT_TEXTURE_CORRELATION
        )
    return Decision.OBJECT if is_object else Decision.UNDECIDED


def is_object_by_appearance(state: TrackState, background: BackgroundModel) -> bool:
    """Evaluates a single observation, for a stream so slow that an object is seen only once."""
    if max(state.width, state.height) < MIN_SINGLE_FRAME_SIDE_PIXELS or is_strand(state.blob):
        return False
    appearance = background.measure_appearance(state.blob)
    return (
        appearance.edge_ratio >= MIN_OBJECT_EDGE_RATIO
        and appearance.contrast >= MIN_CONTRAST
        and appearance.texture_correlation <= MAX_DEPOSIT_TEXTURE_CORRELATION
        and appearance.clutter < MAX_CLUTTER
    )


def is_ghost(appearance: BlobAppearance) -> bool:
    """True if the blob is background that an object has uncovered."""
    return appearance.change < MAX_GHOST_CHANGE and appearance.edge_ratio < MAX_GHOST_EDGE_RATIO


def is_background(state: TrackState, background: BackgroundModel) -> bool:
    """True if a confirmed track now covers only uncovered or relit background."""
    appearance = background.measure_appearance(state.blob)
    return is_ghost(appearance) or appearance.texture_correlation > MAX_TEXTURE_CORRELATION


def _has_travelled(state: TrackState, age_s: float) -> bool:
    lower, upper = DISPLACEMENT_LIMITS_PIXELS
    required = min(max(MIN_DISPLACEMENT * min(state.width, state.height), lower), upper)
    flow_length = math.hypot(state.flow_x, state.flow_y)
    # The centre also moves when a blob stretches between an object and its ghost.
    centre_x = (state.box[0] + state.box[2] - state.first_box[0] - state.first_box[2]) / 2
    centre_y = (state.box[1] + state.box[3] - state.first_box[1] - state.first_box[3]) / 2
    if flow_length >= required:
        agreement = (centre_x * state.flow_x + centre_y * state.flow_y) / flow_length
        if agreement >= 0.6 * required and flow_length >= MIN_FLOW_STRAIGHTNESS * state.flow_path:
            return True
    # Objects that are small, dim or slow have no flow, and need more evidence.
    displacement = math.hypot(*state.compute_displacement())
    return (
        age_s >= MIN_AGE_WITHOUT_FLOW_S
        and state.miss_count <= 0.08 * state.observation_count
        and displacement <= max(1.5 * state.height, 12) * age_s
        and state.shape_change <= MAX_SHAPE_CHANGE_WITHOUT_FLOW
        and displacement >= max(required, MIN_DISPLACEMENT_WITHOUT_FLOW_PIXELS)
        and (displacement >= MIN_STRAIGHTNESS * state.path_length or displacement >= 3 * required)
    )


def _has_left_origin(state: TrackState) -> bool:
    """The stricter test of travel for foliage, screens and other regions that always change."""
    displacement = math.hypot(*state.compute_displacement())
    has_flow = math.hypot(state.flow_x, state.flow_y) >= 0.3 * displacement
    max_shape_change = MAX_SHAPE_CHANGE_WITHOUT_FLOW * (0.8 if has_flow else 0.5)
    is_displaced = displacement >= 0.5 * min(state.width, state.height)
    return is_displaced and state.shape_change < max_shape_change


def is_strand(blob: Blob) -> bool:
    left, top, right, bottom = blob.box
    if (math.hypot(right - left, bottom - top) + 1) ** 2 <= MAX_ELONGATION * blob.area:
        return False  # no side of the rotated rectangle is longer than the box's diagonal
    _, sides, _ = cv2.minAreaRect(blob.contour)
    return (max(sides) + 1) ** 2 > MAX_ELONGATION * blob.area


def _is_falling(state: TrackState) -> bool:
    return state.velocity_y > max(0.7 * abs(state.velocity_x), 2.0)


def count_falling_particles(states: Iterable[TrackState]) -> int:
    return sum(
        state.observation_count >= MIN_OBSERVATION_COUNT
        and max(state.width, state.height) < MAX_PARTICLE_SIDE_PIXELS / 2
        and _is_falling(state)
        for state in states
    )


def _is_precipitation(state: TrackState, appearance: BlobAppearance, particle_count: float) -> bool:
    """True for a small blob that falls with many others, or is bright and falls very fast."""
    size = max(state.width, state.height)
    if particle_count >= MIN_PARTICLE_COUNT:
        shift_x, shift_y = state.compute_displacement()
        return size < MAX_PARTICLE_SIDE_PIXELS and (_is_falling(state) or shift_y > abs(shift_x))
    is_flake = size < MAX_PARTICLE_SIDE_PIXELS / 2 and appearance.brightness_change > 0
    return is_flake and _is_falling(state) and state.velocity_y > 1.5 * size
