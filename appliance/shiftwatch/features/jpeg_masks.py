"""Applies privacy masks to an image that is already encoded."""

from typing import cast

import cv2
import numpy as np

from shiftwatch.core.arrays import UInt8Array
from shiftwatch.features.masks import Polygon, apply_masks

JPEG_QUALITY = 85
REGION_BGR = (40, 40, 255)


def mask_jpeg(
    jpeg: bytes, polygons: tuple[Polygon, ...], region: tuple[float, ...] | None = None
) -> bytes | None:
    """Fills `polygons` black and outlines `region`. Returns None if `jpeg` cannot be decoded."""
    pixels = cv2.imdecode(np.frombuffer(jpeg, np.uint8), cv2.IMREAD_COLOR)
    if pixels is None:
        return None
    height, width = pixels.shape[:2]
    apply_masks(cast(UInt8Array, pixels), polygons)
    if region:
        left, top, right, bottom = np.multiply(region, (width, height) * 2).astype(int).tolist()
        cv2.rectangle(pixels, (left, top), (right, bottom), REGION_BGR, max(2, width // 320))
    _, encoded = cv2.imencode(".jpg", pixels, [cv2.IMWRITE_JPEG_QUALITY, JPEG_QUALITY])
    return encoded.tobytes()
