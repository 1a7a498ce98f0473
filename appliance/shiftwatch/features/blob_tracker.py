"""The life cycle of tracks over a sequence of luma images of one size."""

import math
from collections.abc import Iterator

import cv2
import numpy as np

from shiftwatch.core.arrays import Float32Array, UInt8Array
from shiftwatch.features.association import Association, Match, associate_blobs, locate_merged_boxes
from shiftwatch.features.boxes import (
    PixelBox,
    compute_area,
    compute_intersection,
    compute_union,
    get_slices,
    scale_box,
    touches_border,
    translate_box,
)
from shiftwatch.features.clutter import ClutterFilter
from shiftwatch.features.confirmation import (
    MIN_PARTICLE_COUNT,
    Decision,
    count_falling_particles,
    evaluate_candidate,
    is_background,
    is_ghost,
    is_object_by_appearance,
)
from shiftwatch.features.foreground import BackgroundModel
from shiftwatch.features.optical_flow import ZERO_FLOW
from shiftwatch.features.track_state import TrackState
from shiftwatch.video.motion_clock import MAX_FRAME_INTERVAL_S
from shiftwatch.video.sampling import RATE_HZ

MAX_COAST_S, MAX_BORDER_COAST_S, MAX_CANDIDATE_COAST_S = 1.5, 0.35, 0.25
# The background behind a candidate is protected for this long.
CANDIDATE_PROTECTION_S = 4.0
# A candidate whose shape changes less than this is not learnt as clutter either.
MAX_STEADY_CHANGE = 0.07
# An object that has been stationary for this long becomes background, and its track ends.
MAX_STATIONARY_S = 3600.0
# A track that has been inside another's box for this long is a duplicate of it.
MAX_CONTAINED_S = 2.0
# An object that was in the first frame has a track within this time, if it moves.
MAX_INITIAL_TRACK_DELAY_S = 0.55
VERIFICATION_INTERVAL_S = 1.0
PARTICLE_TIME_CONSTANT_S = 3.0
# New foreground over this fraction of the image is a change of lighting or of view.
MAX_FOREGROUND_FRACTION = 0.45
# Flow that is weaker than this on average over a box is attenuated.
MIN_FLOW_PIXELS = 0.02
# Weight of the flow against the constant-velocity prediction of a merged track.
FLOW_WEIGHT = 0.4


def _compute_rank(state: TrackState) -> float:
    """Of two duplicates, the one that was larger and separate for longer ranks higher."""
    return state.width * state.height * min(state.separate_s - state.started_s, 5.0)


class BlobTracker:
    def __init__(self, luma: UInt8Array, time_s: float, track_ids: Iterator[int]) -> None:
        self._background = BackgroundModel(luma, time_s)
        self._image_size = (luma.shape[1], luma.shape[0])
        self._track_ids = track_ids
        self._clutter_filter = ClutterFilter(self._image_size)
        self._particle_count = self._previous_elapsed_s = 0.0
        self._started_s = time_s
        self.time_s = time_s
        """The time of the last image."""
        self.states: list[TrackState] = []
        """Confirmed tracks and candidates."""

    def update_states(self, luma: UInt8Array, flow: Float32Array, time_s: float) -> None:
        """`time_s` must be later than that of the previous image."""
        elapsed_s, self.time_s = time_s - self.time_s, time_s
        # One long interval is a pause in the stream, and two make it a slow stream.
        is_slow = min(elapsed_s, self._previous_elapsed_s) > MAX_FRAME_INTERVAL_S
        self._previous_elapsed_s = elapsed_s
        for state in self.states:
            state.predict_box(elapsed_s)
        object_boxes = [state.box for state in self.states if state.track_id]
        blobs = self._background.detect_blobs(luma, object_boxes)
        new_area = sum(blob.area for blob in blobs) - sum(map(compute_area, object_boxes))
        if new_area > MAX_FOREGROUND_FRACTION * luma.size:
            self._background.reset_background()
            blobs = []

        association = associate_blobs(self.states, blobs)
        self._absorb_ghosts(association)
        removed: set[TrackState] = set()
        for match in association.matches:
            removed.update(self._observe_match(match, flow, elapsed_s))
        particle_count = count_falling_particles(self.states)
        decay = math.exp(-elapsed_s / PARTICLE_TIME_CONSTANT_S)
        self._particle_count = max(self._particle_count * decay, particle_count)
        self.states = [
            state for state in self.states if state not in removed and self._review_state(state)
        ]
        for blob, parent in association.unmatched_blobs:
            state = TrackState(blob, time_s, self._image_size)
            state.parent_id = (parent.track_id or None) if parent else None
            if is_slow and is_object_by_appearance(state, self._background):
                state.track_id = next(self._track_ids)
            self.states.append(state)
        if self._background.is_update_due(time_s):
            self._update_background()

    def suppress_clutter(self, flow: Float32Array) -> Float32Array:
        is_snowing = self._particle_count >= MIN_PARTICLE_COUNT
        return self._clutter_filter.filter_flow(flow, self.states, self.time_s, is_snowing)

    def _absorb_ghosts(self, association: Association) -> None:
        """When a track splits into an object and its ghost, gives the track the object."""
        remaining, measure_appearance = [], self._background.measure_appearance
        for blob, parent in association.unmatched_blobs:
            matches = (match for match in association.matches if match.states == [parent])
            match = next(matches, None) if parent else None
            is_split = match is not None and blob.area > 0.3 * match.blobs[0].area
            if match and is_split and is_ghost(measure_appearance(match.blobs[0])):
                self._background.absorb_blob(match.blobs[0])
                match.blobs = [blob]
            elif is_split and is_ghost(measure_appearance(blob)):
                self._background.absorb_blob(blob)
            else:
                remaining.append((blob, parent))
        association.unmatched_blobs = remaining

    def _observe_match(
        self, match: Match, flow: Float32Array, elapsed_s: float
    ) -> list[TrackState]:
        """Updates the match's tracks, and returns those that have become redundant."""
        blobs = match.blobs
        box = blobs[0].box if len(blobs) == 1 else compute_union([blob.box for blob in blobs])
        states = [state for state in match.states if state.track_id] or match.states
        redundant = [state for state in match.states if state not in states]
        if len(states) == 1:
            states[0].blob = blobs[0]
            states[0].observe_box(box, self.time_s, elapsed_s)
            if not states[0].track_id:
                velocity_x, velocity_y = self._measure_velocity(flow, box)
                states[0].add_flow(velocity_x * elapsed_s, velocity_y * elapsed_s)
            return redundant
        for state in states:
            velocity_x, velocity_y = self._measure_velocity(flow, state.box)
            correction_x = FLOW_WEIGHT * (velocity_x - state.velocity_x) * elapsed_s
            correction_y = FLOW_WEIGHT * (velocity_y - state.velocity_y) * elapsed_s
            state.box = translate_box(state.box, correction_x, correction_y)
        for state, estimate in zip(states, locate_merged_boxes(states, box), strict=True):
            if self.time_s - state.anchored_s > 1 and state.distance < state.height:
                estimate = state.box  # an object that was put down stays where it is
                state.velocity_x = state.velocity_y = 0.0
            state.observe_merged_box(estimate, self.time_s, elapsed_s)
        return redundant + [state for state in states if self._is_duplicate(state, states)]

    def _measure_velocity(self, flow: Float32Array, box: PixelBox) -> tuple[float, float]:
        """The flow in `box`, weighted by its magnitude, in the tracker's pixels per second."""
        if flow is ZERO_FLOW:
            return 0.0, 0.0
        scale_x, scale_y = flow.shape[1] / self._image_size[0], flow.shape[0] / self._image_size[1]
        left, top, right, bottom = scale_box(box, scale_x, scale_y)
        vectors = flow[get_slices((left, top, right + 1, bottom + 1))].reshape(-1, 2)
        if not np.count_nonzero(vectors):
            return 0.0, 0.0
        weights = np.hypot(vectors[:, 0], vectors[:, 1])
        x, y = weights.dot(vectors).tolist()
        total = (float(weights.sum()) + MIN_FLOW_PIXELS * len(weights) + 1e-6) / RATE_HZ
        return x / total / scale_x, y / total / scale_y

    def _is_duplicate(self, state: TrackState, group: list[TrackState]) -> bool:
        """True for a merged track that has no foreground, or none that an older track lacks."""
        if self.time_s - state.separate_s < 0.5:
            return False
        area = compute_area(state.box)
        if cv2.countNonZero(self._background.mask[get_slices(state.box)]) < 0.15 * area:
            return True
        separate_duration_s = state.separate_s - state.started_s
        if self.time_s - state.separate_s < min(separate_duration_s, MAX_CONTAINED_S):
            return False
        return state.distance >= state.height * 0.3 and any(
            other is not state
            and _compute_rank(other) > _compute_rank(state)
            and compute_intersection(state.box, other.box)
            > 0.6 * min(area, compute_area(other.box))
            for other in group
        )

    def _review_state(self, state: TrackState) -> bool:
        """Confirms or verifies a track. Returns False if it has ended."""
        time_s = self.time_s
        if state.observed_s < time_s:
            state.is_merged, state.is_coasting = False, True
            state.miss_count += 1
            if not state.track_id:
                return time_s - state.observed_s <= MAX_CANDIDATE_COAST_S
            timeout_s = MAX_BORDER_COAST_S if state.touches_border() else MAX_COAST_S
            is_visible = compute_intersection(state.box, (0, 0, *self._image_size)) > 0
            return is_visible and time_s - state.observed_s <= timeout_s
        if not state.track_id:
            decision = evaluate_candidate(state, self._background, time_s, self._particle_count)
            if decision is Decision.OBJECT:
                state.track_id = next(self._track_ids)
            has_ended = decision is Decision.BACKGROUND
        else:
            has_ended = self._has_become_background(state)
        if has_ended:
            self._background.absorb_blob(state.blob)
        return not has_ended

    def _has_become_background(self, state: TrackState) -> bool:
        stationary_s = self.time_s - state.anchored_s
        is_due = min(stationary_s, self.time_s - state.verified_s) >= VERIFICATION_INTERVAL_S
        if is_due and not state.is_merged:
            state.verified_s = self.time_s
            has_failed = is_background(state, self._background)
            state.failed_check_count = state.failed_check_count + 1 if has_failed else 0
        return state.failed_check_count >= 2 or stationary_s > MAX_STATIONARY_S

    def _has_entered_from_outside(self, state: TrackState) -> bool:
        """Such an object was not in the first frame, and so has no ghost."""
        is_late = state.started_s - self._started_s > MAX_INITIAL_TRACK_DELAY_S
        return is_late and touches_border(state.first_box, self._image_size)

    def _update_background(self) -> None:
        object_boxes, candidate_boxes = [], []
        for state in self.states:
            is_young = self.time_s - state.started_s < CANDIDATE_PROTECTION_S
            is_steady = state.observation_count > 3 and state.shape_change < MAX_STEADY_CHANGE
            if state.track_id or (is_young and (state.parent_id or is_steady)):
                object_boxes.append(state.box)
            elif is_young:
                candidate_boxes.append(state.box)
        moving_boxes = [
            state.box
            for state in self.states
            if state.is_moving() and not self._has_entered_from_outside(state)
        ]
        self._background.update_background(self.time_s, object_boxes, candidate_boxes, moving_boxes)
