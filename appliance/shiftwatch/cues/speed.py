"""The speed cue: the magnitude of the optical flow in each cell."""

import numpy as np

from shiftwatch.core.arrays import Float32Array
from shiftwatch.cues.interface import Activity, AnomalyContext, CueSpec, Reason
from shiftwatch.cues.level_model import CueHistograms, ReferenceLevels
from shiftwatch.features.extractor import FrameFeatures
from shiftwatch.features.grid import GRID_COLUMNS, GRID_ROWS

NAME = "speed"
NOISE_FLOOR = 0.12
# A reference level is the value that is exceeded for the longest of these three times.
MIN_TAIL_S = 0.5
TAIL_FRACTION_OF_OBSERVED = 0.0002
TAIL_FRACTION_OF_ACTIVE = 0.01
PRIOR_STRENGTH_S = 2.0
"""With this much motion observed in a cell, its own level and the prior weigh the same."""
PRIOR_HALF_WEIGHT_S = 3600.0
"""After this much observation the prior's weight is halved, so empty cells become sensitive."""


class SpeedCue:
    delay_frames = 0

    def compute_outputs(self, features: FrameFeatures) -> list[Float32Array]:
        return [features.cell_speeds]

    def flush_stream(self) -> list[Float32Array]:
        return []

    def close(self) -> None:
        pass


class SpeedReference(ReferenceLevels):
    def describe_anomaly(self, context: AnomalyContext) -> Reason | None:
        left, top, right, bottom = context.region
        row, column = int((top + bottom) / 2 * GRID_ROWS), int((left + right) / 2 * GRID_COLUMNS)
        if float(self.levels[row, column]) <= 1.5 * NOISE_FLOOR:
            return Reason("presence", "movement where there is usually none")
        # Fast motion also raises the prediction error, so speed need not be the highest ratio.
        if context.cue_ratios[NAME] >= 0.7 * max(context.cue_ratios.values()):
            return Reason("fast", "faster than anything usual here")
        return None


class SpeedModel(CueHistograms):
    """Also measures observed and active time, on which every cue's reference depends."""

    def __init__(self) -> None:
        super().__init__(NAME, NOISE_FLOOR)

    @property
    def observed_s(self) -> float:
        return float(self._peaks.counts.sum())

    @property
    def active_s(self) -> float:
        """The observed time with motion in any cell."""
        return float(self._peaks.compute_weight_above(NOISE_FLOOR)[0])

    def compute_activity(self, incident_s: float) -> Activity:
        observed_s = self.observed_s
        min_tail_s = max(MIN_TAIL_S, TAIL_FRACTION_OF_OBSERVED * observed_s)
        cell_active_s = self._cells.compute_weight_above(NOISE_FLOOR)
        cell_tail_s = np.maximum(min_tail_s, TAIL_FRACTION_OF_ACTIVE * cell_active_s)
        levels = self._cells.find_level_exceeded_by(cell_tail_s)
        evidence_s = self._cells.compute_weight_above(np.maximum(levels / 4, NOISE_FLOOR))
        prior_weights = PRIOR_STRENGTH_S / (PRIOR_STRENGTH_S + evidence_s)
        return Activity(
            observed_s=observed_s,
            peak_tail_s=max(min_tail_s, TAIL_FRACTION_OF_ACTIVE * self.active_s, incident_s),
            cell_tail_s=cell_tail_s,
            cell_active_s=cell_active_s,
            is_transit_cell=(cell_active_s > min_tail_s) & (cell_active_s < observed_s / 2),
            prior_weights=prior_weights / (1 + observed_s / PRIOR_HALF_WEIGHT_S),
            incident_s=incident_s,
        )

    def compute_reference(self, activity: Activity) -> SpeedReference:
        return SpeedReference(NAME, self.compute_levels(activity))


SPEC = CueSpec(NAME, 1, SpeedModel, lambda backend, masks: SpeedCue())
