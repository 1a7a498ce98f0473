"""The record of one tracked object, which cues, rules and events read."""

from dataclasses import dataclass, field
from typing import NamedTuple, get_args

from shiftwatch.core.arrays import Float32Array
from shiftwatch.core.records import ObjectClass as ObjectClass

OBJECT_CLASSES: tuple[ObjectClass, ...] = get_args(ObjectClass)


class Box(NamedTuple):
    """Edges as fractions of the image, from (0, 0) at the top left to (1, 1)."""

    left: float
    top: float
    right: float
    bottom: float


@dataclass(frozen=True, slots=True)
class Track:
    """A confirmed object in one frame."""

    track_id: int
    """Unique for the lifetime of the tracker, from 1."""
    box: Box
    aspect_ratio: float
    """The box's height divided by its width, in pixels. A standing person has about 2.5."""
    velocity: tuple[float, float]
    """Smoothed, in image widths per second and image heights per second."""
    relative_speed: float
    """Speed in box heights per second, in which perspective cancels. Walking is about 0.8."""
    age_s: float
    """Time since the first observation, which precedes confirmation."""
    stationary_s: float
    """Time for which the object has stayed in one position; 0 while it moves."""
    distance: float
    """Path length in image heights. It stays near 0 for an object that was put down."""
    origin: tuple[float, float]
    """Bottom centre of the first observed box, as fractions of the image."""
    is_observed: bool
    """False while the track is coasting: `box` is then a prediction."""
    touches_border: bool
    is_merged: bool
    """True while it shares a foreground blob with another track: `box` is then an estimate."""
    parent_id: int | None
    """The track from which this one split, such as the owner of a bag."""
    object_class: ObjectClass = "other"
    class_confidence: float = 0.0
    """Probability of `object_class`, from 0 to 1. It is 0 until a crop has been classified."""
    embedding: Float32Array | None = field(default=None, compare=False)
    """(embedding size,), of unit length. None until a crop has been classified."""
