"""Summarises each class of object in an event as a `Descriptor`.

Frames are grouped by class and not by track, because in a crowd one object has many tracks.
"""

import math
from collections import defaultdict, deque
from statistics import fmean, median

import numpy as np

from shiftwatch.core.descriptor import Descriptor
from shiftwatch.cues.triggers import Explanation
from shiftwatch.features.boxes import compute_union
from shiftwatch.features.tracks import OBJECT_CLASSES, Box
from shiftwatch.video.sampling import LUMA_HEIGHT, LUMA_WIDTH, RATE_HZ

MAX_SAMPLE_COUNT = 300
MIN_FRAME_COUNT = 8
"""A class other than the main one counts once it has led this many frames."""
MIN_SPEED, MIN_SIDE = 0.1, 0.005
SIZE_QUANTILE = 0.25
"""Neighbours enlarge a box more often than occlusion shrinks it."""


def _get_speed(sample: Explanation) -> float:
    if sample.peak_speed is not None:
        return sample.peak_speed
    velocity_x, velocity_y = sample.tracks[0].velocity if sample.tracks else (0, 0)
    return math.hypot(velocity_x * LUMA_WIDTH, velocity_y * LUMA_HEIGHT) / RATE_HZ


def _compute_descriptor(class_name: str | None, samples: deque[Explanation]) -> Descriptor:
    tracks = [sample.tracks[0] for sample in samples if sample.tracks]
    # A box that is cut by the border, or shared with another object, has the wrong size.
    whole = [track.box for track in tracks if not (track.touches_border or track.is_merged)]
    boxes = [track.box for track in tracks] or [Box(*sample.region) for sample in samples]
    sizes = [(box.right - box.left, box.bottom - box.top) for box in whole or boxes]
    log_width, log_height = np.log2(MIN_SIDE + np.quantile(sizes, SIZE_QUANTILE, axis=0)).tolist()
    angles = [math.atan2(*track.velocity[::-1]) for track in tracks if any(track.velocity)]
    embeddings = [track.embedding for track in tracks if track.embedding is not None]
    appearance = np.sum(embeddings, axis=0) if embeddings else np.zeros(0)
    return Descriptor(
        *compute_union(boxes),
        log_width,
        log_height,
        math.log2(MIN_SPEED + median(map(_get_speed, samples))),
        fmean(list(map(math.cos, angles)) or [0]),
        fmean(list(map(math.sin, angles)) or [0]),
        OBJECT_CLASSES.index(class_name) if class_name else -1,
        tuple((appearance / (np.linalg.norm(appearance) + 1e-6)).tolist()),
    )


class EventDescriptors:
    def __init__(self) -> None:
        self._samples = defaultdict[str | None, deque[Explanation]](
            lambda: deque(maxlen=MAX_SAMPLE_COUNT)
        )
        """By the class of the leading track, or None for motion without a track."""

    def add_explanation(self, explanation: Explanation) -> None:
        class_name = explanation.tracks[0].object_class if explanation.tracks else None
        self._samples[class_name].append(explanation)

    def compute_descriptors(self) -> tuple[Descriptor, ...]:
        names = sorted(self._samples, key=lambda name: -len(self._samples[name]))
        names = [name for name in names if len(self._samples[name]) >= MIN_FRAME_COUNT] or names[:1]
        # These are the same object before it is tracked or classified, and a bicycle's rider.
        aliases = {None, "other", *(["person"] if "bicycle" in names else [])}
        names = [name for name in names if name not in aliases] or names[:1]
        return tuple(_compute_descriptor(name, self._samples[name]) for name in names)
