"""What the pipeline returns for each frame."""

from collections.abc import Mapping
from dataclasses import dataclass

from shiftwatch.core.records import EventKind
from shiftwatch.cues import flow_prediction
from shiftwatch.cues.triggers import Explanation, Trigger
from shiftwatch.features.tracks import Track
from shiftwatch.video.sampling import Frame


@dataclass(frozen=True, slots=True)
class FrameResult:
    frame: Frame
    score: float
    """1 is the alarm level."""
    cue_ratios: Mapping[str, float]
    """Each cue's output divided by its reference level, by cue name."""
    threshold_ratio: float
    """The cue ratio that scores 1."""
    p_anomaly: float
    prediction_error: float
    """Over the whole frame and without a baseline: e(t) in Eq. 4 of Ravi and Karray."""
    rate_per_day: float
    """How often normal footage is expected to score this high."""
    triggers: tuple[Trigger, ...]
    tracks: tuple[Track, ...] = ()

    @property
    def regularity(self) -> float:
        return 1 / (1 + self.cue_ratios[flow_prediction.NAME] ** 2)

    @property
    def event_kind(self) -> EventKind | None:
        """The kind of the first open event."""
        return self.triggers[0].kind if self.triggers else None

    @property
    def explanation(self) -> Explanation | None:
        """The explanation of the first open event, if this frame shows it."""
        return self.triggers[0].explanation if self.triggers else None
