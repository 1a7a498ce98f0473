"""Background subtraction that compensates for lighting, sensor noise and camera shake.

A pixel is foreground if it differs from the relit background by more than a threshold. The
threshold rises with the frame's noise, with the pixel's usual deviation (foliage, screens), and
at edges with the frame's misalignment (shake, refocusing, keyframe pulses).
"""

from collections.abc import Iterable
from typing import NamedTuple, cast

import cv2
import numpy as np
from numpy.typing import NDArray

from shiftwatch.core.arrays import Float32Array, UInt8Array
from shiftwatch.features.blob_appearance import BlobAppearance
from shiftwatch.features.boxes import PixelBox, get_slices
from shiftwatch.features.quantiles import compute_quantile

CELL_SIZE = 8
"""Side of a cell of the lighting grid, in pixels. Image sides are multiples of it."""

UPDATE_INTERVAL_S = 0.45
BACKGROUND_TIME_CONSTANT_S = 4.0
BOOTSTRAP_S, BOOTSTRAP_WEIGHT = 10.0, 0.4
# The deviation's time constant starts at the minimum and grows with the model's age.
MIN_DEVIATION_TIME_CONSTANT_S, MAX_DEVIATION_TIME_CONSTANT_S = 5.0, 30.0

MIN_THRESHOLD_LEVELS = 3.0
BRIGHTNESS_FACTOR = 0.09
NOISE_FACTOR = 4.0
DEVIATION_FACTOR = 3.5
MIN_EDGE_FACTOR, MISALIGNMENT_FACTOR = 0.06, 3.0
# Foreground with no sharp edge nearby must exceed this multiple of the threshold.
SHADOW_FACTOR = 3.0
# Foreground below this fraction of the largest difference nearby is a halo of blur.
HALO_FACTOR = 0.3
MIN_BLOB_AREA = 8
MAX_BLOB_COUNT = 96

_BLACK_OFFSET = 6.0  # keeps brightness ratios finite in black regions
_EDGE_SAMPLE_COUNT = 200
_SPARSE = np.s_[3::7, 3::7]
_KERNEL_3X3, _KERNEL_5X5 = np.ones((3, 3), np.uint8), np.ones((5, 5), np.uint8)
_CLOSING_KERNEL = np.ones((5, 3), np.uint8)


class Blob(NamedTuple):
    """A connected region of foreground."""

    box: PixelBox
    area: float
    contour: NDArray[np.int32]
    """(point count, 1, 2): x and y of every boundary pixel."""


class BackgroundModel:
    """The background of one stream. Images are (height, width) luma."""

    def __init__(self, luma: UInt8Array, time_s: float) -> None:
        self._image = cast(UInt8Array, cv2.GaussianBlur(luma, (3, 3), 0))
        self._height, self._width = luma.shape
        self._grid_size = (self._width // CELL_SIZE, self._height // CELL_SIZE)
        self._background = self._image.astype(np.float32)
        self._deviation = np.zeros_like(self._background)
        self._gain = np.ones_like(self._background)
        self._expected, self._previous_image = self._image.copy(), self._image.copy()
        self._image_at_update = self._image.copy()
        self._difference = np.zeros_like(luma)
        self._threshold = np.zeros_like(luma)
        self.mask = np.zeros_like(luma)
        """(height, width): 255 where the last frame had foreground, otherwise 0."""
        self._started_s = self._updated_s = time_s
        self._refresh_derived_images()

    def detect_blobs(self, luma: UInt8Array, object_boxes: Iterable[PixelBox]) -> list[Blob]:
        """Segments a frame. Lighting is estimated outside `object_boxes`."""
        self._image, self._previous_image = self._previous_image, self._image
        cv2.GaussianBlur(luma, (3, 3), 0, self._image)
        self._estimate_gain(object_boxes)
        cv2.multiply(self._offset_background, self._gain, self._gain)
        cv2.convertScaleAbs(self._gain, self._expected, 1, -_BLACK_OFFSET)
        cv2.absdiff(self._image, self._expected, self._difference)
        self._compute_threshold()
        cv2.compare(self._difference, self._threshold, cv2.CMP_GT, self.mask)
        if not cv2.hasNonZero(self.mask):
            return []
        self._remove_shadows()
        cv2.morphologyEx(self.mask, cv2.MORPH_CLOSE, _CLOSING_KERNEL, self.mask)
        contours, _ = cv2.findContours(self.mask, cv2.RETR_EXTERNAL, cv2.CHAIN_APPROX_NONE)
        blobs = []
        for contour in contours:
            if len(contour) < 7:
                continue
            # The contour runs through pixel centres, so half of each boundary pixel is outside.
            area = cv2.contourArea(contour) + len(contour) / 2 + 1
            if area >= MIN_BLOB_AREA:
                x, y, width, height = cv2.boundingRect(contour)
                box = (x, y, x + width, y + height)
                blobs.append(Blob(box, area, cast("NDArray[np.int32]", contour)))
        if len(blobs) > MAX_BLOB_COUNT:
            blobs.sort(key=lambda blob: -blob.area)
        return blobs[:MAX_BLOB_COUNT]

    def measure_appearance(self, blob: Blob) -> BlobAppearance:
        """Compares a blob of the last frame with the background behind it."""
        rows, columns = region = get_slices(blob.box, margin=2)
        return BlobAppearance(
            self._image[region],
            self._previous_image[region],
            self._expected[region],
            self._difference[region],
            self._threshold[region],
            self._deviation[region],
            self.mask[region],
            blob.contour,
            (columns.start, rows.start),
        )

    def absorb_blob(self, blob: Blob) -> None:
        """Makes a blob of the last frame part of the background."""
        rows, columns = region = get_slices(blob.box, margin=2)
        filled = np.zeros_like(self.mask[region])
        cv2.fillPoly(filled, [blob.contour], (255,), offset=(-columns.start, -rows.start))
        is_foreground = cv2.dilate(filled, _KERNEL_5X5) > 0
        lighting = (self._background[region] + _BLACK_OFFSET) / self._gain[region]
        unlit = (self._image[region] + _BLACK_OFFSET) * lighting - _BLACK_OFFSET
        np.copyto(self._background[region], unlit, where=is_foreground)
        self._offset_background[region] = self._background[region] + _BLACK_OFFSET

    def is_update_due(self, time_s: float) -> bool:
        return time_s - self._updated_s >= UPDATE_INTERVAL_S

    def update_background(
        self,
        time_s: float,
        object_boxes: Iterable[PixelBox],
        candidate_boxes: Iterable[PixelBox],
        moving_boxes: Iterable[PixelBox],
    ) -> None:
        """Learns from the last frame. Behind objects and candidates, only lighting is learnt.

        During BOOTSTRAP_S, static pixels in `moving_boxes` are learnt too. They are the ghosts of
        objects that were in the first frame.
        """
        elapsed_s, self._updated_s = min(time_s - self._updated_s, 1.0), time_s
        target, deviation = self._image.copy(), self._difference.copy()
        for box in candidate_boxes:
            region = get_slices(box, margin=1)
            target[region] = self._expected[region]
        is_learnt = np.full_like(target, 255)
        for box in object_boxes:
            region = get_slices(box, margin=2)
            target[region] = self._expected[region]
            is_learnt[region] = 0
        cv2.accumulateWeighted(target, self._background, elapsed_s / BACKGROUND_TIME_CONSTANT_S)
        if time_s - self._started_s < BOOTSTRAP_S:
            self._learn_static_pixels(moving_boxes)
        time_constant_s = min(
            MIN_DEVIATION_TIME_CONSTANT_S + time_s - self._started_s, MAX_DEVIATION_TIME_CONSTANT_S
        )
        cv2.accumulateWeighted(deviation, self._deviation, elapsed_s / time_constant_s, is_learnt)
        self._refresh_derived_images()

    def _learn_static_pixels(self, boxes: Iterable[PixelBox]) -> None:
        change = cv2.absdiff(self._image, self._image_at_update)
        is_static = cv2.erode(cv2.compare(change, self._threshold // 3, cv2.CMP_LE), _KERNEL_3X3)
        is_learnt = np.zeros_like(self.mask)
        for box in boxes:
            region = get_slices(box)
            is_learnt[region] = is_static[region]
        cv2.accumulateWeighted(self._image, self._background, BOOTSTRAP_WEIGHT, is_learnt)
        self._image_at_update = self._image.copy()

    def reset_background(self) -> None:
        """Takes the last frame as the background, after a change that no gain describes."""
        self._background = self._image.astype(np.float32)
        self._refresh_derived_images()

    def _refresh_derived_images(self) -> None:
        self._offset_background = self._background + np.float32(_BLACK_OFFSET)
        background = cv2.convertScaleAbs(self._background)
        self._background_cells = self._compute_cell_means(cast(UInt8Array, background))
        self._edges = cv2.morphologyEx(background, cv2.MORPH_GRADIENT, _KERNEL_5X5)
        self._deviation_threshold = cv2.convertScaleAbs(self._deviation, alpha=DEVIATION_FACTOR)
        edges = self._edges[_SPARSE].flatten()
        count = min(_EDGE_SAMPLE_COUNT, edges.size)
        self._edge_indices = np.argpartition(edges, -count)[-count:]
        self._edge_contrasts = edges[self._edge_indices] + np.float32(4)

    def _compute_cell_means(self, image: UInt8Array) -> Float32Array:
        # Halving has a vectorised implementation, and is much faster than one reduction by 8.
        cells = image
        for _ in range(3):
            cells = cast(UInt8Array, cv2.resize(cells, None, None, 0.5, 0.5, cv2.INTER_AREA))
        return cast(Float32Array, cells + np.float32(_BLACK_OFFSET))

    def _estimate_gain(self, object_boxes: Iterable[PixelBox]) -> None:
        """Sets `_gain` to the smooth ratio of the frame's brightness to the background's."""
        ratios = self._compute_cell_means(self._image) / self._background_cells
        weights = np.ones(ratios.shape, np.float32)
        for left, top, right, bottom in object_boxes:
            rows = slice(max(int(top), 0) // CELL_SIZE, int(bottom) // CELL_SIZE + 1)
            weights[rows, max(int(left), 0) // CELL_SIZE : int(right) // CELL_SIZE + 1] = 0
        is_free = weights > 0
        median = compute_quantile(ratios[is_free], 0.5) if is_free.any() else 1.0
        nearby = cv2.blur((ratios - median) * weights, (9, 9)) / (cv2.blur(weights, (9, 9)) + 0.05)
        ratios = np.where(is_free, ratios, nearby + median)
        # Two median passes remove objects up to about five cells wide, and keep a cloud's edge.
        padded = cv2.copyMakeBorder(ratios, 4, 4, 4, 4, cv2.BORDER_REFLECT_101)
        coarse = cv2.medianBlur(cv2.medianBlur(padded, 5)[::2, ::2], 5)[2:-2, 2:-2]
        cv2.resize(coarse, (self._width, self._height), self._gain)

    def _remove_shadows(self) -> None:
        """Clears faint foreground that has no sharp edge, or that borders much stronger one."""
        left, top, width, height = cv2.boundingRect(self.mask)
        region = get_slices((left, top, left + width, top + height), margin=2)
        difference, threshold = self._difference[region], self._threshold[region]
        peak = cv2.dilate(difference, _KERNEL_5X5)
        sharpness = cv2.subtract(peak, cv2.erode(difference, _KERNEL_5X5))
        strength = cv2.max(sharpness, cv2.convertScaleAbs(difference, alpha=1 / SHADOW_FACTOR))
        is_solid = cv2.compare(strength, threshold, cv2.CMP_GT)
        is_core = cv2.compare(difference, cv2.convertScaleAbs(peak, alpha=HALO_FACTOR), cv2.CMP_GT)
        self.mask[region] = cv2.bitwise_and(self.mask[region], cv2.bitwise_and(is_solid, is_core))

    def _compute_threshold(self) -> None:
        differences = self._difference[_SPARSE].flatten()
        median = compute_quantile(differences, 0.5)
        # The mean of the clipped differences resolves noise below one grey level.
        noise = cv2.mean(np.minimum(differences, int(2 * median + 1)))[0]
        edge_differences = differences[self._edge_indices] - np.float32(noise)
        misalignment = compute_quantile(edge_differences / self._edge_contrasts, 0.5)
        cv2.addWeighted(
            self._expected,
            BRIGHTNESS_FACTOR,
            self._edges,
            max(MIN_EDGE_FACTOR, MISALIGNMENT_FACTOR * misalignment),
            max(MIN_THRESHOLD_LEVELS, NOISE_FACTOR * noise) - 1,
            self._threshold,
        )
        cv2.max(self._threshold, self._deviation_threshold, self._threshold)
