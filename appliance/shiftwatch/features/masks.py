"""Rasterizes mask polygons, whose coordinates are fractions of the frame."""

from collections.abc import Sequence
from functools import lru_cache

import cv2
import numpy as np

from shiftwatch.core.arrays import BoolArray, UInt8Array

type Polygon = tuple[tuple[float, float], ...]
"""Vertices as (x, y), from (0, 0) at the top left to (1, 1) at the bottom right."""


@lru_cache(maxsize=16)
def rasterize_polygons(polygons: Sequence[Polygon], width: int, height: int) -> BoolArray:
    """(height, width): true for each pixel that a polygon touches, dilated by one pixel."""
    mask = np.zeros((height, width), np.uint8)
    for polygon in polygons:
        vertices = np.rint(np.array(polygon) * (width, height) - 0.5).astype(np.int32)
        cv2.fillPoly(mask, [vertices], (1,))
    return cv2.dilate(mask, np.ones((3, 3), np.uint8)).astype(bool)


@lru_cache(maxsize=16)
def _find_masked_region(
    polygons: Sequence[Polygon], width: int, height: int
) -> tuple[slice, slice]:
    mask = rasterize_polygons(polygons, width, height)
    left, top, column_count, row_count = cv2.boundingRect(mask.view(np.uint8))
    return slice(top, top + row_count), slice(left, left + column_count)


def apply_masks(image: UInt8Array, polygons: Sequence[Polygon]) -> UInt8Array:
    """Sets the masked pixels of a (height, width[, channels]) image to 0, and returns it."""
    if polygons:
        height, width = image.shape[:2]
        region = _find_masked_region(polygons, width, height)
        if (pixels := image[region]).size:
            mask = rasterize_polygons(polygons, width, height)[region].view(np.uint8)
            cv2.bitwise_xor(pixels, pixels, pixels, mask)
    return image
