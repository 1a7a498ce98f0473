"""Geometry of boxes in pixels. Plain tuples are several times faster than arrays at this size."""

from collections.abc import Sequence

import numpy as np

from shiftwatch.core.arrays import Float32Array

type PixelBox = tuple[float, float, float, float]
"""Left, top, right and bottom. Right and bottom are exclusive."""


def compute_area(box: PixelBox) -> float:
    return (box[2] - box[0]) * (box[3] - box[1])


def compute_centre(box: PixelBox) -> tuple[float, float]:
    return (box[0] + box[2]) / 2, (box[1] + box[3]) / 2


def compute_union(boxes: Sequence[PixelBox]) -> PixelBox:
    lefts, tops, rights, bottoms = zip(*boxes, strict=True)
    return min(lefts), min(tops), max(rights), max(bottoms)


def compute_intersection(first: PixelBox, second: PixelBox) -> float:
    """The area that both boxes cover."""
    width = min(first[2], second[2]) - max(first[0], second[0])
    height = min(first[3], second[3]) - max(first[1], second[1])
    return width * height if width > 0 and height > 0 else 0.0


def compute_intersections(first: Sequence[PixelBox], second: Sequence[PixelBox]) -> Float32Array:
    """(len(first), len(second)): the area that each pair of boxes covers in common."""
    rows = np.array(first, np.float32).reshape(-1, 1, 4)
    columns = np.array(second, np.float32).reshape(1, -1, 4)
    sides = np.minimum(rows[..., 2:], columns[..., 2:]) - np.maximum(
        rows[..., :2], columns[..., :2]
    )
    np.maximum(sides, 0, out=sides)
    return sides[..., 0] * sides[..., 1]


def translate_box(box: PixelBox, x: float, y: float) -> PixelBox:
    return box[0] + x, box[1] + y, box[2] + x, box[3] + y


def scale_box(box: PixelBox, x: float, y: float) -> PixelBox:
    return box[0] * x, box[1] * y, box[2] * x, box[3] * y


def expand_box(box: PixelBox, x: float, y: float) -> PixelBox:
    return box[0] - x, box[1] - y, box[2] + x, box[3] + y


def touches_border(box: PixelBox, image_size: tuple[int, int]) -> bool:
    return box[0] <= 1 or box[1] <= 1 or box[2] >= image_size[0] - 1 or box[3] >= image_size[1] - 1


def get_slices(box: PixelBox, margin: int = 0) -> tuple[slice, slice]:
    """Row and column slices of the box, with `margin` pixels around it."""
    left, top, right, bottom = box
    return (
        slice(max(int(top) - margin, 0), max(int(bottom) + margin, 0)),
        slice(max(int(left) - margin, 0), max(int(right) + margin, 0)),
    )


def compute_rigid_shift(
    before: PixelBox, after: PixelBox, image_size: tuple[int, int]
) -> tuple[float, float]:
    """The x and y translation that opposite edges have in common.

    A box that only grows or shrinks has none. An edge on the image border is ignored.
    """
    return (
        _compute_axis_shift(before[0], before[2], after[0], after[2], image_size[0]),
        _compute_axis_shift(before[1], before[3], after[1], after[3], image_size[1]),
    )


def _compute_axis_shift(
    old_start: float, old_end: float, start: float, end: float, length: int
) -> float:
    start_shift, end_shift = start - old_start, end - old_end
    if start <= 0 and old_start <= 0:
        return end_shift / 2
    if end >= length and old_end >= length:
        return start_shift / 2
    if start_shift * end_shift <= 0:
        return 0.0
    return min(start_shift, end_shift) if start_shift > 0 else max(start_shift, end_shift)
