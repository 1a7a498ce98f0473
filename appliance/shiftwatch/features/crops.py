"""The object classifier's input. Training uses the same functions."""

import cv2
import numpy as np

from shiftwatch.core.arrays import Float32Array, UInt8Array
from shiftwatch.features.boxes import PixelBox, expand_box, get_slices

CROP_SIZE = 96
CONTEXT_MARGIN = 0.08
"""Context on each side of the box, as a fraction of the box's longer side."""
MAX_SOURCE_SIDE = 960
"""Frames are reduced to this longer side before crops are taken."""

_MEAN_LEVEL, _STANDARD_DEVIATION = 115, 58.0
_MAX_GAIN = 5.0


def extract_crop(image: UInt8Array, box: PixelBox) -> UInt8Array:
    """The part of a (height, width, 3) image that is in `box`, with context. Never empty."""
    margin = CONTEXT_MARGIN * max(box[2] - box[0], box[3] - box[1]) + 1
    rows, columns = get_slices(expand_box(box, margin, margin))
    top, left = min(rows.start, image.shape[0] - 1), min(columns.start, image.shape[1] - 1)
    return image[top : max(rows.stop, top + 1), left : max(columns.stop, left + 1)]


def letterbox_crop(crop: UInt8Array) -> UInt8Array:
    """(CROP_SIZE, CROP_SIZE, 3): an RGB crop with normalised brightness, centred on grey."""
    scale = CROP_SIZE / max(crop.shape[:2])
    height, width = (max(round(side * scale), 1) for side in crop.shape[:2])
    interpolation = cv2.INTER_AREA if scale < 0.7 else cv2.INTER_LINEAR
    resized = cv2.resize(crop, (width, height), interpolation=interpolation)
    mean_level = sum(cv2.mean(resized)[:3]) / 3
    gain = min(max(0.8 * _MEAN_LEVEL / (mean_level + 1), 1), _MAX_GAIN)
    image = np.full((CROP_SIZE, CROP_SIZE, 3), _MEAN_LEVEL, np.uint8)
    top, left = (CROP_SIZE - height) // 2, (CROP_SIZE - width) // 2
    image[top : top + height, left : left + width] = cv2.convertScaleAbs(resized, alpha=gain)
    return image


def build_crop_input(images: UInt8Array) -> Float32Array:
    """(..., 3, CROP_SIZE, CROP_SIZE): results of `letterbox_crop`, standardised."""
    planes = np.moveaxis(images, -1, -3).astype(np.float32)
    planes -= _MEAN_LEVEL
    planes /= _STANDARD_DEVIATION
    return planes
