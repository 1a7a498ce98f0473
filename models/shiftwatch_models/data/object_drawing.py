"""Draws the classes that surveillance footage rarely holds onto real crops.

At a few dozen pixels a silhouette is most of what a camera records of a bicycle or an animal.
Bags are drawn in the same way, so that being drawn does not identify a class.
"""

from typing import cast

import cv2
import numpy as np
from numpy.random import Generator

from shiftwatch.core.arrays import UInt8Array
from shiftwatch.features.boxes import PixelBox, compute_union
from shiftwatch_models.data.object_examples import ObjectExample

_CANVAS_SIZE = 160

type _Point = tuple[float, float]


def _draw_line(mask: UInt8Array, start: _Point, end: _Point, thickness: float) -> None:
    points = [(round(x), round(y)) for x, y in (start, end)]
    cv2.line(mask, points[0], points[1], (255,), max(round(thickness), 1))


def _draw_ellipse(
    mask: UInt8Array, centre: _Point, radii: _Point, angle: float = 0, thickness: int = -1
) -> None:
    cv2.ellipse(mask, (centre, (2 * radii[0], 2 * radii[1]), angle), (255,), thickness)


def _paint_mask(image: UInt8Array, mask: UInt8Array, level: float, rng: Generator) -> UInt8Array:
    """Fills `mask` with a mottled colour around the grey `level`."""
    height, width = mask.shape
    cell_count = int(rng.integers(3, 24))
    shading = rng.normal(1, rng.uniform(0.03, 0.3), (cell_count, cell_count)).astype(np.float32)
    tint = np.float32(1 + rng.uniform(-0.1, 0.3) * np.array([1, 0, -1]))
    colour = cv2.resize(shading[..., None] * tint * np.float32(level), (width, height))
    opacity = cv2.GaussianBlur(mask, (3, 3), 0).astype(np.float32) / 255
    return cast(
        UInt8Array, cv2.blendLinear(cv2.convertScaleAbs(colour), image, opacity, 1 - opacity)
    )


def _get_mask_box(mask: UInt8Array) -> PixelBox:
    left, top, width, height = cv2.boundingRect(mask)
    return left, top, left + width, top + height


def _paint_on_background(
    background: ObjectExample, mask: UInt8Array, rng: Generator
) -> tuple[UInt8Array, PixelBox]:
    image = cast(UInt8Array, cv2.resize(background.image, (_CANVAS_SIZE, _CANVAS_SIZE)))
    background_level = cv2.mean(image)[1]
    levels = np.arange(10, 240)
    level = rng.choice(levels[np.abs(levels - background_level) > 35])
    return _paint_mask(image, mask, float(level), rng), _get_mask_box(mask)


def draw_bicycle(rider: ObjectExample, rng: Generator) -> ObjectExample:
    """Draws a bicycle, seen from the side or obliquely, over the legs of an upright person."""
    scale = 96 / (rider.box[3] - rider.box[1])
    image = cast(UInt8Array, cv2.resize(rider.image, None, fx=scale, fy=scale))
    left, top, right, bottom = (edge * scale for edge in rider.box)
    radius = 96 * rng.uniform(0.18, 0.23)
    foreshortening = rng.uniform(0.55, 1) * rng.choice([-1, 1])
    axle_y = bottom - radius * rng.uniform(0.45, 1)
    slope = rng.normal(0, 0.12)

    def project_point(forward: float, up: float) -> _Point:
        x = (left + right) / 2 + forward * radius * foreshortening
        return x, axle_y + (forward * slope - up) * radius

    rear, front, crank = project_point(-1.3, 0), project_point(1.8, 0), project_point(0, -0.1)
    saddle, head, bar = project_point(-0.4, 1.6), project_point(1.3, 1.5), project_point(1.2, 2.1)
    wheels, frame = np.zeros((2, *image.shape[:2]), np.uint8)
    for axle in (rear, front):
        _draw_ellipse(
            wheels, axle, (radius * abs(foreshortening), radius), 0, int(rng.integers(2, 4))
        )
    tubes = [(rear, crank), (rear, saddle), (crank, saddle), (crank, head), (saddle, head)]
    for start, end in (*tubes, (front, bar), (bar, project_point(0.2, 3.1))):
        _draw_line(frame, start, end, rng.uniform(1, 3.4))
    image = _paint_mask(image, frame, rng.uniform(10, 200), rng)
    image = _paint_mask(image, wheels, rng.uniform(5, 70), rng)
    box = compute_union([(left, top, right, bottom), _get_mask_box(wheels)])
    return ObjectExample("bicycle", image, box)


def draw_animal(background: ObjectExample, rng: Generator) -> ObjectExample:
    """Draws a walking quadruped, with proportions from a cat's to a deer's."""
    mask = np.zeros((_CANVAS_SIZE, _CANVAS_SIZE), np.uint8)
    length, girth, leg_length = rng.uniform(20, 32), rng.uniform(9, 14), rng.uniform(16, 36)
    x, y = 76.0, 72.0
    _draw_ellipse(mask, (x, y), (length * 1.1, girth), rng.normal(0, 4))
    for hip_x in (x - 0.75 * length, x + 0.7 * length):
        _draw_ellipse(mask, (hip_x, y + 2), (0.8 * girth, girth))
        stride = rng.uniform(0, 0.45) * leg_length
        for direction in (-1, 1):
            knee = hip_x + direction * stride * 0.6 - 2, y + 0.6 * leg_length + 4
            _draw_line(mask, (hip_x, y), knee, rng.uniform(5, 8))
            foot = hip_x + direction * stride + rng.normal(0, 2), y + leg_length + 6
            _draw_line(mask, knee, foot, rng.uniform(3, 5))
    neck_angle, neck_length = rng.uniform(-0.5, 1.1), rng.uniform(12, 22)
    head_x = x + 0.85 * length + neck_length * np.cos(neck_angle)
    head_y, head_radius = y - neck_length * np.sin(neck_angle), rng.uniform(6, 9)
    _draw_line(mask, (x + 0.7 * length, y - 2), (head_x, head_y), girth * rng.uniform(0.8, 1.3))
    _draw_ellipse(mask, (head_x, head_y), (head_radius * 1.1, head_radius))
    _draw_line(mask, (head_x, head_y + 1), (head_x + rng.uniform(4, 13), head_y + 4), 6)
    for offset in (-4, 1):
        ear_tip = head_x + offset - 1, head_y - head_radius - rng.uniform(0, 5)
        _draw_line(mask, (head_x + offset, head_y), ear_tip, 3)
    tail = x - length, y - 0.4 * girth
    angle, segment_length = rng.uniform(-1.1, 1.2), rng.uniform(2, 11)
    thickness = rng.uniform(2, 7)
    for _ in range(3):
        end = tail[0] - segment_length * np.cos(angle), tail[1] - segment_length * np.sin(angle)
        _draw_line(mask, tail, end, thickness)
        tail, angle = end, angle + rng.normal(0.15, 0.3)
    # A shear and a horizontal compression approximate oblique views.
    compression, shear = rng.uniform(0.6, 1.05), rng.normal(0, 0.2)
    view = np.array([[compression, 0, x * (1 - compression)], [shear, 1, -shear * x]])
    mask = cast(UInt8Array, cv2.warpAffine(mask, view, mask.shape))
    return ObjectExample("animal", *_paint_on_background(background, mask, rng))


def draw_bag(background: ObjectExample, rng: Generator) -> ObjectExample:
    """Draws a box or a rounded bundle, sometimes with a handle."""
    mask = np.zeros((_CANVAS_SIZE, _CANVAS_SIZE), np.uint8)
    half_width, half_height = rng.uniform(20, 42, 2)
    corners = np.array([(-1, -1), (1, -1), (1, 1), (-1, 1)]) * (half_width, half_height)
    if rng.random() < 0.5:
        cv2.fillPoly(mask, [(80 + corners + rng.normal(0, 5, (4, 2))).astype(np.int32)], (255,))
    else:
        for x, y in rng.normal(80, 7, (3, 2)):
            _draw_ellipse(mask, (x, y), (half_width, half_height), rng.normal(0, 25))
    if rng.random() < 0.4:
        _draw_ellipse(mask, (80, 80 - half_height), (10, rng.uniform(6, 18)), 0, 3)
    return ObjectExample("other", *_paint_on_background(background, mask, rng))
