"""Random, augmented batches of object crops, balanced over classes and videos."""

from collections.abc import Sequence
from typing import cast

import cv2
import numpy as np
from numpy.random import Generator

from shiftwatch.core.arrays import UInt8Array
from shiftwatch.features.boxes import PixelBox
from shiftwatch.features.crops import extract_crop, letterbox_crop
from shiftwatch.features.tracks import OBJECT_CLASSES, ObjectClass
from shiftwatch_models.data.object_drawing import draw_animal, draw_bag, draw_bicycle
from shiftwatch_models.data.object_examples import ObjectExample

CLASS_FRACTIONS: dict[ObjectClass, float] = {
    "person": 0.36,
    "vehicle": 0.25,
    "bicycle": 0.08,
    "animal": 0.07,
    "other": 0.24,
}
# Half of the bicycles or animals are real once this many videos hold them.
_FULL_VIDEO_COUNT = 10
_MIN_RIDER_HEIGHT_PIXELS = 24


class ObjectSampler:
    def __init__(self, videos: Sequence[Sequence[ObjectExample]]) -> None:
        """`videos` holds each video's examples. They must include class "other"."""
        self._groups: dict[ObjectClass, list[list[ObjectExample]]] = {}
        self._cumulative_weights = {}
        for object_class in OBJECT_CLASSES:
            groups = (
                [example for example in examples if example.object_class == object_class]
                for examples in videos
            )
            self._groups[object_class] = [group for group in groups if group]
            # Square-root weighting keeps one busy video from dominating its class.
            weights = np.sqrt([len(group) for group in self._groups[object_class]])
            self._cumulative_weights[object_class] = np.cumsum(weights)

    def sample_crop(self, rng: Generator) -> tuple[UInt8Array, ObjectClass]:
        """A letterboxed crop and its class."""
        index = rng.choice(len(CLASS_FRACTIONS), p=list(CLASS_FRACTIONS.values()))
        example = self._create_example(list(CLASS_FRACTIONS)[index], rng)
        return augment_example(example, rng), example.object_class

    def _create_example(self, object_class: ObjectClass, rng: Generator) -> ObjectExample:
        real_fraction = 0.5 * min(len(self._groups[object_class]) / _FULL_VIDEO_COUNT, 1)
        if object_class == "animal" and rng.random() >= real_fraction:
            return draw_animal(self._choose_example("other", rng), rng)
        if object_class == "other" and rng.random() < 0.2:
            return draw_bag(self._choose_example("other", rng), rng)
        if object_class == "bicycle" and rng.random() >= real_fraction:
            for _ in range(8):
                rider = self._choose_example("person", rng)
                left, top, right, bottom = rider.box
                is_upright = bottom - top > max(2 * (right - left), _MIN_RIDER_HEIGHT_PIXELS)
                if rider.object_class == "person" and is_upright:
                    return draw_bicycle(rider, rng)
        return self._choose_example(object_class, rng)

    def _choose_example(self, object_class: ObjectClass, rng: Generator) -> ObjectExample:
        """An example of the class, or of "other" if the videos have none."""
        if not self._groups[object_class]:
            object_class = "other"
        weights = self._cumulative_weights[object_class]
        group = self._groups[object_class][np.searchsorted(weights, rng.random() * weights[-1])]
        return group[rng.integers(len(group))]


def augment_example(example: ObjectExample, rng: Generator) -> UInt8Array:
    """A letterboxed crop with a tracker's box errors and a poor camera's image quality."""
    image = example.image
    if rng.random() < 0.3:
        left, top, right, bottom = example.box
        centre = (left + right) / 2, (top + bottom) / 2
        rotation = cv2.getRotationMatrix2D(centre, rng.normal(0, 12), 1)
        size = image.shape[1], image.shape[0]
        rotated = cv2.warpAffine(image, rotation, size, borderMode=cv2.BORDER_REFLECT)
        image = cast(UInt8Array, rotated)
    crop = extract_crop(image, _jitter_box(example, rng))
    # Quarter turns stand for people who lie down and for vehicles seen from above.
    if example.object_class in ("person", "vehicle", "other") and rng.random() < 0.05:
        crop = np.rot90(crop, rng.choice([1, 3]))
    if rng.random() < 0.5:
        crop = crop[:, ::-1]
    return letterbox_crop(_degrade_image(np.ascontiguousarray(crop), rng))


def _jitter_box(example: ObjectExample, rng: Generator) -> PixelBox:
    left, top, right, bottom = example.box
    width, height = right - left, bottom - top
    margins = rng.normal(0.02, 0.07, 4) * (width, height, width, height)
    draw = rng.random()
    if draw < 0.3:  # a shadow or a neighbour is part of the blob
        margins += rng.uniform(0, 1, 4) ** 2 * max(width, height) * (0.45, 0.2, 0.45, 0.3)
    elif draw < 0.45 and example.object_class in ("person", "vehicle"):  # partly hidden
        side = rng.integers(4)
        margins[side] = -rng.uniform(0.2, 0.5) * (height if side % 2 else width)
    return left - margins[0], top - margins[1], right + margins[2], bottom + margins[3]


def _degrade_image(crop: UInt8Array, rng: Generator) -> UInt8Array:
    side = max(crop.shape[:2])
    scale = min(np.exp(rng.uniform(np.log(14), np.log(150))) / side, 1)
    stretch = np.exp(rng.normal(0, 0.1))
    size = max(round(crop.shape[1] * scale * stretch), 2), max(round(crop.shape[0] * scale), 2)
    resized = cv2.resize(crop, size, interpolation=cv2.INTER_AREA)
    saturation = 0 if rng.random() < 0.35 else rng.uniform(0.5, 1.4)
    mixing = saturation * np.eye(3) + (1 - saturation) * rng.dirichlet((6, 10, 3))
    if saturation:
        mixing = mixing[rng.permutation(3)] if rng.random() < 0.3 else mixing
        mixing *= rng.normal(1, 0.06, (3, 1))
    gain = rng.uniform(0.15, 0.5) if rng.random() < 0.25 else rng.uniform(0.6, 1.4)
    values = cv2.transform(resized.astype(np.float32), mixing * gain)
    noise = rng.standard_normal((size[1], size[0], 1), np.float32) * rng.uniform(0, 3)
    degraded = np.clip(values + noise + gain * rng.uniform(-15, 30), 0, 255).astype(np.uint8)
    if rng.random() < 0.4:
        quality = [cv2.IMWRITE_JPEG_QUALITY, int(rng.integers(30, 90))]
        encoded = cv2.imencode(".jpg", degraded, quality)[1]
        return cast(UInt8Array, cv2.imdecode(encoded, cv2.IMREAD_COLOR))
    return cast(UInt8Array, degraded)
