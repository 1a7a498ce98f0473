"""Classifies tracks by a weighted vote over crops, at a bounded rate."""

from collections.abc import Sequence
from dataclasses import dataclass

import numpy as np

from shiftwatch.core.arrays import Float32Array, UInt8Array
from shiftwatch.features.boxes import scale_box
from shiftwatch.features.crops import (
    MAX_SOURCE_SIDE,
    build_crop_input,
    extract_crop,
    letterbox_crop,
)
from shiftwatch.features.masks import Polygon, apply_masks
from shiftwatch.features.track_state import TrackState
from shiftwatch.features.tracks import OBJECT_CLASSES, Box, ObjectClass
from shiftwatch.inference.backend import InferenceStream
from shiftwatch.video.sampling import Frame, Scaler, fit_size

# A token bucket limits the crops of one camera, however many tracks it has.
CROPS_PER_S, MAX_BURST_CROPS = 6.0, 3.0
# The interval between a track's crops is this fraction of the time since its first, within limits.
INTERVAL_FRACTION, MIN_INTERVAL_S, MAX_INTERVAL_S = 0.5, 0.35, 3.0
STATIONARY_INTERVAL_S = 20.0
# Each crop scales earlier votes by this, so that a track can change class after a split.
VOTE_DECAY = 0.85
MERGED_WEIGHT, BORDER_WEIGHT = 0.25, 0.5
# Crops with a longer side of at least this many pixels have full weight.
FULL_WEIGHT_SIDE = 64
# The weight of a vote for no class, so that the first few crops give a low confidence.
PRIOR_WEIGHT = 0.2
# These classes had few training crops, so a less confident vote goes to the next class.
MIN_CLASS_CONFIDENCES = {"bicycle": 0.65, "animal": 0.65}


def _select_class(scores: Float32Array) -> tuple[ObjectClass, float]:
    probabilities = scores / (scores.sum() + PRIOR_WEIGHT)
    confidences = zip(OBJECT_CLASSES, probabilities.tolist(), strict=True)
    eligible = (pair for pair in confidences if pair[1] >= MIN_CLASS_CONFIDENCES.get(pair[0], 0))
    return max(eligible, key=lambda pair: pair[1])


def _crop_box(image: UInt8Array, box: Box) -> UInt8Array:
    return extract_crop(image, scale_box(box, image.shape[1], image.shape[0]))


@dataclass(slots=True)
class _Votes:
    first_s: float
    last_s: float
    totals: Float32Array
    """The weighted sum of class probabilities, followed by that of unit embeddings."""


class TrackClassifier:
    def __init__(self, stream: InferenceStream, masks: tuple[Polygon, ...]) -> None:
        self._stream, self._masks = stream, masks
        self._scaler = Scaler()
        self._votes: dict[int, _Votes] = {}
        self._token_count = MAX_BURST_CROPS
        self._refilled_s = 0.0

    def classify_tracks(self, frame: Frame, states: Sequence[TrackState]) -> None:
        """Updates the class and embedding of the most overdue of the confirmed `states`."""
        time_s = frame.time_s
        elapsed_s, self._refilled_s = abs(time_s - self._refilled_s), time_s
        self._token_count = min(self._token_count + CROPS_PER_S * elapsed_s, MAX_BURST_CROPS)
        if self._token_count < 1:
            return
        priorities = {state: self._compute_priority(state, time_s) for state in states}
        due = [state for state, priority in priorities.items() if priority >= 1]
        if not due:
            return
        self._votes = {
            state.track_id: self._votes[state.track_id]
            for state in states
            if state.track_id in self._votes
        }
        due.sort(key=priorities.__getitem__, reverse=True)
        image = self._render_image(frame)
        for state in due[: int(self._token_count)]:
            self._token_count -= 1
            self._add_vote(state, image, time_s)

    def compute_person_probability(self, frame: Frame, box: Box) -> float:
        crop = _crop_box(self._render_image(frame), box)
        scores = self._stream.step(build_crop_input(letterbox_crop(crop)))
        return float(scores[OBJECT_CLASSES.index("person")])

    def close(self) -> None:
        self._stream.close()

    def _compute_priority(self, state: TrackState, time_s: float) -> float:
        """The time since the track's last crop, divided by its interval."""
        if state.observed_s < time_s:
            return 0.0
        votes = self._votes.get(state.track_id)
        if votes is None:
            return float("inf")
        max_interval_s = min(max(time_s - state.anchored_s, MAX_INTERVAL_S), STATIONARY_INTERVAL_S)
        interval_s = INTERVAL_FRACTION * (votes.last_s - votes.first_s)
        interval_s = min(max(interval_s, MIN_INTERVAL_S), max_interval_s)
        return (time_s - votes.last_s) / (interval_s * (2 if state.is_merged else 1))

    def _render_image(self, frame: Frame) -> UInt8Array:
        width, height = fit_size(frame.image, MAX_SOURCE_SIDE)
        image = self._scaler.render_colour(frame.image, width, height, "rgb24")
        return apply_masks(image, self._masks)

    def _add_vote(self, state: TrackState, image: UInt8Array, time_s: float) -> None:
        crop = _crop_box(image, state.compute_relative_box())
        vote = self._stream.step(build_crop_input(letterbox_crop(crop)))
        class_count = len(OBJECT_CLASSES)
        vote[:class_count] /= vote[:class_count].sum()
        vote[class_count:] /= np.linalg.norm(vote[class_count:]) + 1e-6
        vote *= min(max(crop.shape[:2]) / FULL_WEIGHT_SIDE, 1)
        vote *= MERGED_WEIGHT if state.is_merged else BORDER_WEIGHT if state.touches_border() else 1
        votes = self._votes.setdefault(state.track_id, _Votes(time_s, time_s, np.zeros_like(vote)))
        votes.last_s = time_s
        votes.totals = votes.totals * np.float32(VOTE_DECAY) + vote
        scores, embedding = votes.totals[:class_count], votes.totals[class_count:]
        state.object_class, state.class_confidence = _select_class(scores)
        state.embedding = embedding / (np.linalg.norm(embedding) + np.float32(1e-6))
