"""The protocols that a cue implements. `shiftwatch.cues.registry` lists the implementations.

A `Cue` measures each frame. A `CueModel` learns the distribution of those outputs, and computes
a `CueReference`, against which a frame gets a ratio: 1 is the highest usual value.
"""

from collections.abc import Callable, Mapping
from dataclasses import dataclass
from typing import Protocol, Self

import numpy as np

from shiftwatch.core.arrays import BoolArray, Float32Array, Float64Array
from shiftwatch.features.extractor import FrameFeatures
from shiftwatch.features.grid import Region
from shiftwatch.features.masks import Polygon
from shiftwatch.features.tracks import Track
from shiftwatch.inference.backend import Backend
from shiftwatch.video.sampling import Frame

DECAY_TIME_CONSTANT_S = 7 * 86_400.0

type CueOutputs = Mapping[str, Float32Array]
"""One frame's outputs, by cue name."""


@dataclass(frozen=True, slots=True)
class CueWindow:
    outputs: CueOutputs
    neighbours: tuple[CueOutputs, ...]
    """The outputs of the frames within about 0.5 s, this frame included, in order."""
    tracks: tuple[Track, ...] = ()
    neighbour_tracks: tuple[tuple[Track, ...], ...] = ()
    unix_time: float = 0.0
    fallen: tuple[Track, ...] = ()

    def stack_outputs(self, name: str) -> Float32Array:
        """(frames, *output shape), without the frames for which the cue has no output yet."""
        return np.array([outputs[name] for outputs in self.neighbours if name in outputs])


@dataclass(frozen=True, slots=True)
class FrameCues:
    frame: Frame
    window: CueWindow


@dataclass(frozen=True, slots=True)
class Reason:
    label: str
    text: str
    priority: int = 0
    """An event keeps its reason unless a later one has at least this priority."""


@dataclass(frozen=True, slots=True)
class AnomalyContext:
    """What a reference is given to describe an anomalous frame."""

    window: CueWindow
    cue_ratios: Mapping[str, float]
    region: Region
    """Located by the cue with the highest ratio."""
    action_classes: tuple[str, ...]


@dataclass(frozen=True)
class Activity:
    """How much motion one lighting profile has observed. Arrays have one value per grid cell."""

    observed_s: float
    peak_tail_s: float
    """The time for which a whole-frame value may exceed its reference level."""
    cell_tail_s: Float64Array
    """The same for each cell."""
    cell_active_s: Float64Array
    """The time with motion in each cell."""
    is_transit_cell: BoolArray
    """Whether objects pass through the cell, as opposed to constant motion or none."""
    prior_weights: Float64Array
    """From 0 to 1: how far a cell's level is raised towards that of the transit cells."""
    incident_s: float
    """How much of the observed time may have been incidents."""


class Cue(Protocol):
    """One instance per camera. Every frame gets exactly one output, in order."""

    @property
    def delay_frames(self) -> int:
        """The most frames by which an output lags its input."""

    def compute_outputs(self, features: FrameFeatures) -> list[Float32Array]: ...

    def flush_stream(self) -> list[Float32Array]:
        """Returns the pending outputs. The next frame starts a new stream."""

    def close(self) -> None: ...


class CueReference(Protocol):
    def compute_ratio(self, window: CueWindow) -> float: ...

    def locate_anomaly(self, window: CueWindow) -> Region: ...

    def describe_anomaly(self, context: AnomalyContext) -> Reason | None:
        """Returns None to leave the description to the next cue in the registry."""

    def merge_with(self, other: Self) -> Self:
        """Returns a reference in which whatever is usual in either is usual."""


class CueModel(Protocol):
    @property
    def counts(self) -> Mapping[str, Float64Array]:
        """All learnt state. The baseline stores, sums and decays these arrays in place."""

    def add_sample(self, window: CueWindow, duration_s: float) -> None: ...

    def compute_reference(self, activity: Activity) -> CueReference: ...


@dataclass(frozen=True)
class CueSpec:
    name: str
    version: int
    """Increment it when the outputs or counts change meaning. Only this cue is then relearnt."""
    create_model: Callable[[], CueModel]
    create_cue: Callable[[Backend, tuple[Polygon, ...]], Cue] | None = None
    """Takes the backend and the camera's masks. A model that reads only tracks needs none."""
    decay_time_constant_s: float = DECAY_TIME_CONSTANT_S

    @property
    def state_key(self) -> str:
        return f"{self.name}.v{self.version}"
