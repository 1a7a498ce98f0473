"""TAR's default input: a square crop that follows the motion, in which perspective cancels."""

import math
from typing import Any, cast

import cv2
import numpy as np
from numpy.typing import NDArray

from shiftwatch.core.arrays import Float32Array

MOTION_CROP_SIZE = 96
ZERO_CROP: Float32Array = np.zeros((MOTION_CROP_SIZE, MOTION_CROP_SIZE, 3), np.float32)
ZERO_CROP.flags.writeable = False
ENERGY_DECAY = 0.9
"""Per frame. The crop follows about the last second of motion."""
SIDE_PER_DEVIATION = 4.5
MIN_SIDE, MAX_SIDE = 0.45, 1.5
"""In heights of a 3:2 image with the frame's area."""
MIN_SPEED = 0.05
"""The luma difference is kept only beside flow of this speed, which excludes lighting."""
DIFFERENCE_SCALE = 1 / 8

_ENERGY_SIZE = (40, 24)
_COLUMN_CENTRES, _ROW_CENTRES = ((np.arange(count) + 0.5) / count for count in _ENERGY_SIZE)
_GATE_KERNEL = np.ones((7, 7), np.uint8)


def _compute_magnitude(x: NDArray[Any], y: NDArray[Any]) -> Float32Array:
    """Unlike cv2.magnitude's, its rounding does not depend on the arrays' alignment."""
    return cast(Float32Array, np.sqrt(x * x + y * y))


def _compute_moments(weights: Float32Array, centres: np.ndarray) -> tuple[float, float]:
    """Returns the mean and the variance of `centres`."""
    mean = float(weights @ centres)
    return mean, max(float(weights @ (centres * centres)) - mean * mean, 0)


class MotionCropper:
    """One instance per stream."""

    def __init__(self) -> None:
        self._energy = np.zeros(_ENERGY_SIZE[::-1], np.float32)

    def skip_frame(self) -> None:
        self._energy *= ENERGY_DECAY

    def crop_motion(
        self, flow: Float32Array, difference: Float32Array, aspect_ratio: float
    ) -> Float32Array:
        """(size, size, 3): x and y velocity relative to the crop, and the luma difference.

        `flow` and `difference` are `FlowEstimator`'s. `aspect_ratio` is width over height.
        """
        velocity_x, velocity_y = cv2.split(flow)
        speed = _compute_magnitude(velocity_x, velocity_y)
        self._energy *= ENERGY_DECAY
        self._energy += cv2.blur(
            cv2.resize(speed, _ENERGY_SIZE, interpolation=cv2.INTER_AREA), (3, 3)
        )
        weights = self._energy * self._energy + np.float32(1e-9)
        weights /= weights.sum()
        centre_x, variance_x = _compute_moments(weights.sum(axis=0), _COLUMN_CENTRES)
        centre_y, variance_y = _compute_moments(weights.sum(axis=1), _ROW_CENTRES)
        width, height = math.sqrt(1.5 * aspect_ratio), math.sqrt(1.5 / aspect_ratio)
        deviation = math.sqrt((variance_x * width**2 + variance_y * height**2) / 2)
        side = min(max(SIDE_PER_DEVIATION * deviation, MIN_SIDE), MAX_SIDE)
        row_count, column_count = speed.shape
        step_x = side / width * column_count / MOTION_CROP_SIZE
        step_y = side / height * row_count / MOTION_CROP_SIZE
        left = centre_x * column_count - step_x * MOTION_CROP_SIZE / 2
        top = centre_y * row_count - step_y * MOTION_CROP_SIZE / 2
        is_moving = cv2.dilate((speed > MIN_SPEED).view(np.uint8), _GATE_KERNEL)
        planes = velocity_x / step_x, velocity_y / step_y, difference * is_moving * DIFFERENCE_SCALE
        crop = cv2.warpAffine(
            cv2.merge(planes),
            np.array([[step_x, 0, left], [0, step_y, top]]),
            (MOTION_CROP_SIZE, MOTION_CROP_SIZE),
            flags=cv2.INTER_LINEAR | cv2.WARP_INVERSE_MAP,
        )
        return cast(Float32Array, crop)


def build_tar_crop_input(crop: Float32Array) -> Float32Array:
    """(3, size, size): speed, luma difference and y velocity, compressed to about -3..3."""
    velocity_x, velocity_y, difference = cv2.split(crop)
    planes = np.array(
        [_compute_magnitude(velocity_x, velocity_y), difference, velocity_y], np.float32
    )
    planes /= np.sqrt(1 + np.abs(planes) * np.float32(0.5))
    return planes
