"""Matches descriptors against a camera's reviewed anomalies, all at once."""

from collections import defaultdict
from collections.abc import Sequence
from typing import NamedTuple

import numpy as np

from shiftwatch.core.arrays import Float64Array
from shiftwatch.core.descriptor import MOTION_VALUE_COUNT, Descriptor, unpack_descriptor

MOTION_LABELS = frozenset({"fast", "erratic", "presence", "unusual_object"})
"""One kind of incident gets any of these. Any other label matches only itself."""
AREA_MARGIN, TRACK_MARGIN = 0.08, 0.35
"""Around the example's area, as a fraction of the frame. An object travels, so it has more."""
MAX_APPEARANCE_DISTANCE = 0.6
MAX_LOG_WIDTH, MAX_LOG_HEIGHT, MAX_LOG_SPEED = 1.0, 0.8, 1.5
SLOWER_SPEED_WEIGHT = 0.5
"""The same object at a lower speed is less likely to be another incident."""
MAX_UNTRACKED_SCORE_RATIO = 2.0
"""Motion without a track has no appearance, so a much higher score is another incident."""


class Example(NamedTuple):
    id: str
    verdict: str
    label: str
    score: float
    embedding: bytes


def _get_group(label: str, descriptor: Descriptor) -> tuple[str | None, float, int]:
    """Only descriptors of one group can match."""
    label_group = None if label in MOTION_LABELS else label
    return label_group, descriptor.class_index, len(descriptor.appearance)


def _compute_distances(descriptor: Descriptor, score: float, values: Float64Array) -> Float64Array:
    """Each example's largest difference as a multiple of its limit, so that up to 1 is a match.

    A row of `values` is an example's score, and then the values of its descriptor.
    """
    scores, left, top, right, bottom, log_width, log_height, log_speed = values.T[:8]
    x, y = (descriptor.left + descriptor.right) / 2, (descriptor.top + descriptor.bottom) / 2
    offsets = np.max([left - x, x - right, top - y, y - bottom], axis=0)
    speed_changes = descriptor.log_speed - log_speed
    if descriptor.appearance:
        similarities = values[:, 1 + MOTION_VALUE_COUNT :] @ descriptor.appearance
        differences = [offsets / TRACK_MARGIN, (1 - similarities) / MAX_APPEARANCE_DISTANCE]
    else:
        is_too_high = score > MAX_UNTRACKED_SCORE_RATIO * scores
        differences = [offsets / AREA_MARGIN, np.where(is_too_high, np.inf, 0)]
    differences += [
        abs(descriptor.log_width - log_width) / MAX_LOG_WIDTH,
        abs(descriptor.log_height - log_height) / MAX_LOG_HEIGHT,
        np.maximum(speed_changes, -SLOWER_SPEED_WEIGHT * speed_changes) / MAX_LOG_SPEED,
    ]
    return np.asarray(np.max(differences, axis=0))


class ExampleIndex:
    def __init__(self, examples: Sequence[Example]) -> None:
        self._examples = defaultdict[object, list[Example]](list)
        rows = defaultdict[object, list[tuple[object, ...]]](list)
        # Of equally near examples the first is chosen, which must be a real one.
        for example in sorted(examples, key=lambda item: (item.verdict == "false", item.id)):
            descriptor = unpack_descriptor(example.embedding)
            group = _get_group(example.label, descriptor)
            self._examples[group].append(example)
            motion = descriptor[:MOTION_VALUE_COUNT]
            rows[group].append((example.score, *motion, *descriptor.appearance))
        self._values = {group: np.array(values) for group, values in rows.items()}

    def find_suppressor(
        self, label: str, score: float, descriptors: Sequence[Descriptor]
    ) -> str | None:
        """Returns the id of a false example, if the nearest one to every descriptor is false."""
        example_ids = []
        for descriptor in descriptors:
            if (group := _get_group(label, descriptor)) not in self._values:
                return None
            distances = _compute_distances(descriptor, score, self._values[group])
            nearest = self._examples[group][distances.argmin()]
            if distances.min() > 1 or nearest.verdict != "false":
                return None
            example_ids.append(nearest.id)
        return next(iter(example_ids), None)
