"""Selects the region in which optical flow is computed, and detects camera motion."""

from functools import lru_cache
from typing import cast

import cv2
import numpy as np

from shiftwatch.core.arrays import Float32Array, UInt8Array

type Slices = tuple[slice, slice]

SUBSAMPLE = np.s_[4::8, 4::8]
MIN_CAMERA_SHIFT_PIXELS = 0.1
MIN_OUTSIDE_GRADIENT_FRACTION = 0.2
"""With less of the image's gradient energy outside a region, it cannot show a still camera."""

_ALIGNMENT_PIXELS = 12
# A smaller region would lose the coarsest level of DIS's pyramid, and with it fast motion.
_MIN_REGION_HEIGHT, _MIN_REGION_WIDTH = 36, 96


@lru_cache(maxsize=8)
def build_coordinates(height: int, width: int) -> Float32Array:
    """(height, width, 2): each pixel's x and y."""
    return np.dstack(np.meshgrid(np.arange(width), np.arange(height))).astype(np.float32)


def _select_span(start: int, count: int, length: int, min_length: int) -> slice:
    step = _ALIGNMENT_PIXELS
    stop = ((start + count - 1 + step // 2) // step + 1) * step
    start = max(min(start - step // 2, length - min_length), 0) // step * step
    return slice(start, min(max(stop, start + min_length), length))


def select_region(is_changed: UInt8Array) -> Slices | None:
    """The rows and columns around the non-zero pixels, aligned to DIS's patches."""
    left, top, width, height = cv2.boundingRect(is_changed)
    if not width:
        return None
    row_count, column_count = is_changed.shape
    return (
        _select_span(top, height, row_count, _MIN_REGION_HEIGHT),
        _select_span(left, width, column_count, _MIN_REGION_WIDTH),
    )


def is_global_motion(flow: Float32Array) -> bool:
    sample = np.abs(flow[SUBSAMPLE])
    is_moving = sample[..., 0] + sample[..., 1] > MIN_CAMERA_SHIFT_PIXELS
    return bool(np.count_nonzero(is_moving) >= 0.6 * is_moving.size)


def is_still_outside(image: Float32Array, difference: Float32Array, region: Slices) -> bool:
    """Whether the image outside `region` has not moved, by one Lucas-Kanade step."""
    gradients = np.array([cv2.Sobel(image, -1, dx, 1 - dx, scale=1 / 8) for dx in (0, 1)])
    total_energy = np.vdot(gradients, gradients)
    gradients[:, *region] = 0
    gradients = gradients.reshape(2, -1)
    energies = np.einsum("ij,ij->i", gradients, gradients)
    if energies.sum() <= MIN_OUTSIDE_GRADIENT_FRACTION * total_energy:
        return False
    shift = gradients @ difference.ravel() / (energies + 1)
    return bool(np.abs(shift).sum() < MIN_CAMERA_SHIFT_PIXELS / 2)


def fit_camera_motion(origins: Float32Array) -> Float32Array | None:
    """Returns each pixel's previous coordinates under a similarity transform of `origins`."""
    coordinates = build_coordinates(*origins.shape[:2])
    current = coordinates[SUBSAMPLE].reshape(-1, 2)
    previous = origins[SUBSAMPLE].reshape(-1, 2)
    affine, _ = cv2.estimateAffinePartial2D(current, previous, method=cv2.LMEDS, refineIters=0)
    return None if affine is None else cast(Float32Array, cv2.transform(coordinates, affine))
