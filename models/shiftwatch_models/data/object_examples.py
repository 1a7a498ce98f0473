"""Training examples for the object classifier, cut from model-labelled frames."""

from collections.abc import Iterable
from dataclasses import dataclass
from typing import cast

import cv2
import numpy as np
from numpy.random import Generator

from shiftwatch.core.arrays import Float32Array, UInt8Array
from shiftwatch.features.boxes import (
    PixelBox,
    compute_area,
    compute_intersections,
    expand_box,
    get_slices,
    translate_box,
)
from shiftwatch.features.tracks import ObjectClass
from shiftwatch_models.data.detections import VideoDetections, select_labels

MIN_SIDE_PIXELS, MAX_SIDE_PIXELS = 9, 112
MAX_EXAMPLES_PER_CLASS = 400
"""Per video."""


@dataclass(frozen=True, slots=True)
class ObjectExample:
    object_class: ObjectClass
    image: UInt8Array
    """(height, width, 3) RGB: the object, with enough context for box jitter."""
    box: PixelBox


def extract_examples(
    images: Iterable[tuple[int, UInt8Array]], detections: VideoDetections, rng: Generator
) -> list[ObjectExample]:
    """Labelled objects, and background as class "other", from one video's indexed RGB images."""
    examples: dict[ObjectClass, list[ObjectExample]] = {}
    counts: dict[ObjectClass, int] = {}
    previous_image = None
    for index, image in images:
        if index in detections:
            for object_class, box in _list_boxes(image, previous_image, detections[index], rng):
                # Reservoir sampling bounds the memory that a long video takes.
                reservoir = examples.setdefault(object_class, [])
                counts[object_class] = counts.get(object_class, 0) + 1
                if len(reservoir) < MAX_EXAMPLES_PER_CLASS:
                    reservoir.append(_cut_example(object_class, image, box))
                elif (slot := rng.integers(counts[object_class])) < MAX_EXAMPLES_PER_CLASS:
                    reservoir[slot] = _cut_example(object_class, image, box)
        previous_image = image
    return [example for reservoir in examples.values() for example in reservoir]


def _list_boxes(
    image: UInt8Array, previous_image: UInt8Array | None, rows: Float32Array, rng: Generator
) -> list[tuple[ObjectClass, PixelBox]]:
    height, width = image.shape[:2]
    labels: list[tuple[ObjectClass, PixelBox]] = [
        (object_class, (left * width, top * height, right * width, bottom * height))
        for object_class, (left, top, right, bottom) in select_labels(rows)
    ]
    # An overlapping person makes the crop of a bag or a chair ambiguous.
    people = [box for object_class, box in labels if object_class == "person"]
    labels = [
        (object_class, box)
        for object_class, box in labels
        if max(box[2] - box[0], box[3] - box[1]) >= MIN_SIDE_PIXELS
        and (object_class != "other" or not compute_intersections([box], people).any())
    ]
    # Categories up to 25 are people, vehicles, street furniture and animals, at any score.
    occupied = (rows[rows[:, 4] <= 25, :4] * (width, height, width, height)).tolist()
    candidates = [_draw_random_box(width, height, rng) for _ in range(16)]
    overlaps = compute_intersections(candidates, occupied).sum(axis=1)
    free = [
        box
        for box, overlap in zip(candidates, overlaps, strict=True)
        if overlap < 0.03 * compute_area(box)
    ]
    negatives = free[:3]
    if previous_image is not None and previous_image.shape == image.shape and free:
        # The hard negative is the background that changes most: foliage, shadows or screens.
        change = cv2.absdiff(image, previous_image)
        negatives.append(max(free, key=lambda box: cv2.mean(change[get_slices(box)])[1]))
    return labels + [("other", box) for box in negatives]


def _draw_random_box(width: int, height: int, rng: Generator) -> PixelBox:
    box_height = height * np.exp(rng.uniform(np.log(0.05), np.log(0.7)))
    box_width = min(box_height * np.exp(rng.uniform(-1.2, 0.8)), width)
    left, top = rng.uniform(0, width - box_width), rng.uniform(0, height - box_height)
    return left, top, left + box_width, top + box_height


def _cut_example(object_class: ObjectClass, image: UInt8Array, box: PixelBox) -> ObjectExample:
    side = max(box[2] - box[0], box[3] - box[1])
    rows, columns = get_slices(expand_box(box, 0.5 * side + 2, 0.4 * side + 2))
    left, top, right, bottom = translate_box(box, -columns.start, -rows.start)
    scale = min(MAX_SIDE_PIXELS / side, 1)
    context = cv2.resize(image[rows, columns], None, None, scale, scale, cv2.INTER_AREA)
    scaled_box = left * scale, top * scale, right * scale, bottom * scale
    return ObjectExample(object_class, cast(UInt8Array, context), scaled_box)
