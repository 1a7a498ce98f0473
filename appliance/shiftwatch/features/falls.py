"""Detects falls from frame differences.

Tracks and optical flow both fail on a fall: the body deforms, blurs and may have stood still since
the stream began. The top edge of the changing pixels is reliable, and descends with the head.
"""

from collections import deque
from collections.abc import Callable
from dataclasses import dataclass
from itertools import count
from typing import cast

import cv2
import numpy as np

from shiftwatch.core.arrays import UInt8Array
from shiftwatch.features.boxes import PixelBox, compute_intersection, get_slices
from shiftwatch.features.tracks import Box, Track

MAX_DESCENT_S = 1.55
MIN_DESCENT, MAX_DESCENT_STEP = 0.45, 0.25
"""Of the top edge, in heights of the changed region: in all, and between two frames."""
MIN_HEIGHT_FRACTION, MIN_FRAME_COUNT = 0.14, 4
MOTION_CONTRAST, BODY_CONTRAST = 0.09, 0.12
"""The luma difference that counts as a change, as a fraction of the mean luma."""
UPPER_FRACTION = 0.4
"""This part of the region held the head and chest. It must end up vacated and still."""
MIN_VACATED_FRACTION, MAX_UPPER_MOTION_FRACTION = 0.25, 0.5
RISE_DELAY_S, VERIFICATION_DELAY_S, MAX_DOWN_S = 0.15, 1.45, 3600.0
MIN_BODY_AREA, MIN_BODY_WIDTH = 0.13, 0.55
"""Of the change in the region's lower half, in heights of the region."""
MIN_EDGE_RATIO = 0.4
"""See `BlobAppearance.edge_ratio`. It is lower if the person has left by the bottom edge."""

_KERNELS = {side: np.ones((side, side), np.uint8) for side in (2, 3, 5)}


def _detect_change(current: UInt8Array, previous: UInt8Array, contrast: float) -> UInt8Array:
    """Returns 1 where the images differ by more than a change of exposure."""
    gain = np.median((current[4::8, 4::8] + 4.0) / (previous[4::8, 4::8] + 4.0))
    difference = cv2.absdiff(current, cv2.convertScaleAbs(previous, alpha=float(gain)))
    is_changed = (difference > contrast * cv2.mean(current)[0]).view(np.uint8)
    return cast(UInt8Array, cv2.morphologyEx(is_changed, cv2.MORPH_OPEN, _KERNELS[2]))


def _compute_gradient(image: UInt8Array) -> UInt8Array:
    return cast(UInt8Array, cv2.morphologyEx(image, cv2.MORPH_GRADIENT, _KERNELS[3]))


def _find_descent_start(masks: UInt8Array, area: int) -> int | None:
    """`masks` is (frames, height, width). Returns the last frame before its top edge descends."""
    cumulative = masks.sum(axis=2).cumsum(axis=1)
    totals = cumulative[:, -1:]
    indices = np.flatnonzero(totals > 0.03 * area)
    if len(indices) <= MIN_FRAME_COUNT or indices[-1] != len(masks) - 1:
        return None
    tops = (cumulative >= 0.04 * totals).argmax(axis=1)[indices] / masks.shape[1]
    start = np.flatnonzero(tops <= tops.min() + 0.07)[-1]
    tops = tops[start:]
    if len(tops) < MIN_FRAME_COUNT or tops[-2:].min() - tops[0] < MIN_DESCENT:
        return None
    return int(indices[start]) if np.diff(tops).max() <= MAX_DESCENT_STEP else None


@dataclass(eq=False)
class _Descent:
    box: PixelBox
    ended_s: float
    standing_luma: UInt8Array
    upper_mask: UInt8Array
    """The pixels in the top of `box` that moved as the descent began."""
    body: Box | None = None
    track_id: int = 0

    def select_upper_part(self, mask: UInt8Array) -> UInt8Array:
        return mask[get_slices(self.box)][: len(self.upper_mask)]


class FallDetector:
    """One instance per stream."""

    def __init__(self) -> None:
        self._history: deque[tuple[float, UInt8Array, UInt8Array]] = deque()
        """The time, the luma and the mask of changed pixels."""
        self._descents: list[_Descent] = []
        self._track_ids = count(-1, -1)

    def update_falls(
        self,
        luma: UInt8Array,
        time_s: float,
        aspect_ratio: float,
        may_be_person: Callable[[Box], bool],
    ) -> tuple[Track, ...]:
        """Returns each person who is down. `stationary_s` is the time since the fall."""
        previous_luma = self._history[-1][1] if self._history else luma
        mask = _detect_change(luma, previous_luma, MOTION_CONTRAST)
        self._history.append((time_s, luma, mask))
        while time_s - self._history[0][0] > MAX_DESCENT_S:
            self._history.popleft()
        for descent in list(self._descents):
            down_s = time_s - descent.ended_s
            upper_motion = descent.select_upper_part(mask).sum() / descent.upper_mask.sum()
            has_ended = down_s > RISE_DELAY_S and bool(upper_motion > MAX_UPPER_MOTION_FRACTION)
            if not has_ended and not descent.body and down_s >= VERIFICATION_DELAY_S:
                descent.body = self._locate_body(descent, luma, aspect_ratio)
                descent.track_id = next(self._track_ids)
                has_ended = not descent.body or not may_be_person(descent.body)
            if has_ended or down_s > MAX_DOWN_S:
                self._descents.remove(descent)
        if cv2.hasNonZero(mask):
            self._detect_descents(time_s)
        return tuple(
            _build_track(descent.track_id, descent.body, time_s - descent.ended_s, aspect_ratio)
            for descent in self._descents
            if descent.body
        )

    def _detect_descents(self, time_s: float) -> None:
        masks = np.array([mask for *_, mask in self._history])
        union = cv2.morphologyEx(masks.max(axis=0), cv2.MORPH_CLOSE, _KERNELS[5])
        _, labels, statistics, _ = cv2.connectedComponentsWithStats(union)
        for label, (left, top, width, height, area) in enumerate(statistics[1:].tolist(), 1):
            box = (left, top, left + width, top + height)
            is_known = any(compute_intersection(box, other.box) for other in self._descents)
            if is_known or height < MIN_HEIGHT_FRACTION * len(union):
                continue
            region = get_slices(box)
            region_masks = masks[:, *region] * (labels[region] == label)
            if (start := _find_descent_start(region_masks, area)) is not None:
                upper_mask = region_masks[start, : int(UPPER_FRACTION * height)]
                if upper_mask.any():
                    self._descents.append(
                        _Descent(box, time_s, self._history[start][1], upper_mask)
                    )

    def _locate_body(self, descent: _Descent, luma: UInt8Array, aspect_ratio: float) -> Box | None:
        """Returns None unless something wide now lies below where the person stood."""
        change = _detect_change(luma, descent.standing_luma, BODY_CONTRAST)
        vacated_count = (descent.select_upper_part(change) * descent.upper_mask).sum()
        left, top, right, bottom = descent.box
        height, middle = bottom - top, (top + bottom) // 2
        lower_region = get_slices((left, middle, right, bottom))
        body_mask = change[lower_region]
        outline = _compute_gradient(body_mask) > 0
        edges, previous_edges = (
            float(_compute_gradient(image)[lower_region][outline].sum()) + 1
            for image in (luma, descent.standing_luma)
        )
        row_count, column_count = luma.shape
        pixel_width = aspect_ratio * row_count / column_count
        if (
            vacated_count < MIN_VACATED_FRACTION * descent.upper_mask.sum()
            or body_mask.sum() * pixel_width < MIN_BODY_AREA * height**2
            or body_mask.any(axis=0).sum() * pixel_width < MIN_BODY_WIDTH * height
            or edges / (edges + previous_edges) < MIN_EDGE_RATIO
        ):
            return None
        return Box(
            left / column_count, middle / row_count, right / column_count, bottom / row_count
        )


def _build_track(track_id: int, box: Box, down_s: float, aspect_ratio: float) -> Track:
    return Track(
        track_id,
        box,
        aspect_ratio=(box.bottom - box.top) / (box.right - box.left) / aspect_ratio,
        velocity=(0, 0),
        relative_speed=0,
        age_s=down_s,
        stationary_s=down_s,
        distance=0,
        origin=((box.left + box.right) / 2, box.bottom),
        is_observed=True,
        touches_border=False,
        is_merged=False,
        parent_id=None,
        object_class="person",
    )
