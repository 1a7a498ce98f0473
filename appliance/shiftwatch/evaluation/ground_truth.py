"""Labelled footage, independent of the data set's layout."""

from collections.abc import Callable
from dataclasses import dataclass, field
from pathlib import Path

import numpy as np
from numpy.typing import ArrayLike

from shiftwatch.core.arrays import BoolArray


@dataclass(frozen=True)
class Incident:
    """The inclusive range `first` to `last`: frame indices from 0, or seconds if `in_seconds`."""

    first: float
    last: float
    in_seconds: bool = False
    label: str = "anomaly"

    def contains_frames(self, frame_indices: ArrayLike, times_s: ArrayLike) -> BoolArray:
        positions = np.asarray(times_s if self.in_seconds else frame_indices)
        return (self.first <= positions) & (positions <= self.last)


@dataclass(frozen=True)
class LabelledClip:
    path: Path
    incidents: tuple[Incident, ...] = ()
    masks: Callable[[], BoolArray] | None = None
    """Loads the pixel-level ground truth: bool, (frames, height, width)."""
    source: str = ""
    """Group key, equal for clips cut from one video or showing the same people and scene."""


@dataclass(frozen=True)
class LabelledSet:
    clips: list[LabelledClip]
    normal_videos: list[Path] = field(default_factory=list)
    """The data set's training videos, from which the baseline is learnt."""
