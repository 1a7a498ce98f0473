"""The grid of cells on which cues are measured and learnt, and regions of the frame."""

from typing import cast

import cv2
import numpy as np

from shiftwatch.core.arrays import Float32Array
from shiftwatch.features.model_inputs import PREDICTOR_HEIGHT, PREDICTOR_WIDTH
from shiftwatch.video.sampling import MAX_ASPECT_RATIO, MIN_ASPECT_RATIO

GRID_ROWS, GRID_COLUMNS = PREDICTOR_HEIGHT // 2, PREDICTOR_WIDTH // 2
ZERO_GRID: Float32Array = np.zeros((GRID_ROWS, GRID_COLUMNS), np.float32)
ZERO_GRID.flags.writeable = False

type Region = tuple[float, float, float, float]
"""Left, top, right and bottom, as fractions of the frame."""
FULL_FRAME: Region = (0.0, 0.0, 1.0, 1.0)

_POOLING_KERNEL = np.ones((2, 2), np.uint8)


def smooth_blocks(values: Float32Array, aspect_ratio: float = 1.5) -> Float32Array:
    """Averages over 3x3 blocks, the size of a distant person, which cancels swinging limbs.

    A panoramic or portrait view has oblong blocks, so fewer are averaged along its long side.
    """
    if MIN_ASPECT_RATIO <= aspect_ratio <= MAX_ASPECT_RATIO:
        return cast(Float32Array, cv2.blur(values, (3, 3)))
    kernels = _build_box_kernel(4.5 / aspect_ratio), _build_box_kernel(2 * aspect_ratio)
    return cast(Float32Array, cv2.sepFilter2D(values, -1, *kernels))


def _build_box_kernel(span_blocks: float) -> Float32Array:
    """(3,): a box filter with a fractional width, from 1 to 3."""
    side_weight = min(max((span_blocks - 1) / 2, 0), 1)
    return np.array([side_weight, 1, side_weight], np.float32) / np.float32(1 + 2 * side_weight)


def pool_to_cells(values: Float32Array) -> Float32Array:
    """(PREDICTOR_HEIGHT, PREDICTOR_WIDTH) -> (GRID_ROWS, GRID_COLUMNS), by 2x2 max pooling."""
    return cast(Float32Array, cv2.dilate(values, _POOLING_KERNEL)[1::2, 1::2])


def find_peak_region(cell_values: Float32Array) -> Region:
    """Returns the bounding box of the connected cells that reach 60% of the maximum."""
    is_strong = (cell_values >= 0.6 * cell_values.max()).astype(np.uint8)
    _, labels, boxes, _ = cv2.connectedComponentsWithStats(is_strong)
    left, top, width, height = map(int, boxes[int(labels.flat[cell_values.argmax()]), :4])
    right, bottom = left + width, top + height
    return left / GRID_COLUMNS, top / GRID_ROWS, right / GRID_COLUMNS, bottom / GRID_ROWS
