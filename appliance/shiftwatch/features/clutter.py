"""Removes the optical flow of snow and of strands of web, which move as objects do."""

import math
from collections.abc import Sequence
from typing import cast

import cv2
import numpy as np

from shiftwatch.core.arrays import Float32Array, Float64Array
from shiftwatch.features.boxes import get_slices, scale_box
from shiftwatch.features.confirmation import MAX_PARTICLE_SIDE_PIXELS, is_strand
from shiftwatch.features.optical_flow import ZERO_FLOW
from shiftwatch.features.track_state import TrackState

MIN_STRAND_LENGTH_PIXELS = 24
STRAND_MARGIN_PIXELS, OBJECT_MARGIN_PIXELS = 8, 2
"""In pixels of the flow, which spreads beyond the blob that causes it."""
STRAND_MEMORY_S, MIN_PERSISTENCE_S = 3.0, 1.0
MIN_FILL_FRACTION = 0.35
"""A blob that fills less of its box may include a strand."""


def _partition_states(states: Sequence[TrackState]) -> tuple[list[TrackState], list[TrackState]]:
    """Returns the strands and the objects."""
    strands, objects = [], []
    for state in states:
        length = max(state.width, state.height)
        # An object that enters the image begins as a thin strip along the border.
        is_entering = min(state.width, state.height) < 8 and state.touches_border()
        may_be_strand = length >= MIN_STRAND_LENGTH_PIXELS and not (state.track_id or is_entering)
        if may_be_strand and is_strand(state.blob):
            strands.append(state)
        elif state.track_id or (length >= MAX_PARTICLE_SIDE_PIXELS and not state.is_coasting):
            objects.append(state)
    return strands, objects


class ClutterFilter:
    """Remembers where strands sway, because one that merges with an object is not recognised."""

    def __init__(self, image_size: tuple[int, int]) -> None:
        self._image_size = image_size
        self._strand_seen_s: Float64Array | None = None
        self._first_seen_s = self._last_seen_s = -math.inf

    def filter_flow(
        self, flow: Float32Array, states: Sequence[TrackState], time_s: float, is_snowing: bool
    ) -> Float32Array:
        """Returns `flow` itself if there is no clutter, and ZERO_FLOW if there is nothing else."""
        strands, objects = _partition_states(states)
        scale = flow.shape[1] / self._image_size[0], flow.shape[0] / self._image_size[1]
        if time_s - self._last_seen_s > STRAND_MEMORY_S:
            self._strand_seen_s, self._first_seen_s = None, time_s
        if strands:
            if self._strand_seen_s is None:
                self._strand_seen_s = np.full(flow.shape[:2], -np.inf)
            outlines = [(state.blob.contour[::4] * scale).astype(np.int32) for state in strands]
            mask = np.zeros(flow.shape[:2], np.uint8)
            cv2.polylines(mask, outlines, True, (1,), 2 * STRAND_MARGIN_PIXELS)
            self._strand_seen_s[mask > 0] = self._last_seen_s = time_s
        is_persistent = self._last_seen_s - self._first_seen_s >= MIN_PERSISTENCE_S
        if is_snowing:
            is_kept = np.zeros(flow.shape[:2], bool)
        elif self._strand_seen_s is not None and (strands or is_persistent):
            is_kept = self._strand_seen_s < time_s - (STRAND_MEMORY_S if is_persistent else 0)
        else:
            return flow
        for state in objects:
            is_compact = state.blob.area >= MIN_FILL_FRACTION * state.width * state.height
            if is_compact or is_snowing or not is_persistent:
                is_kept[get_slices(scale_box(state.box, *scale), OBJECT_MARGIN_PIXELS)] = True
        remaining = cast(Float32Array, cv2.copyTo(flow, is_kept.view(np.uint8)))
        return remaining if cv2.hasNonZero(remaining.reshape(len(flow), -1)) else ZERO_FLOW
