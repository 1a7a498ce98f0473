"""The predictor cue: the Seq2Seq CGRU's prediction error in each cell."""

import numpy as np

from shiftwatch.core.arrays import Float32Array
from shiftwatch.cues.interface import Activity, AnomalyContext, Cue, CueSpec, Reason
from shiftwatch.cues.level_model import CueHistograms, ReferenceLevels
from shiftwatch.cues.pixel_error import PixelErrorCue
from shiftwatch.features.extractor import FrameFeatures
from shiftwatch.features.grid import ZERO_GRID, pool_to_cells, smooth_blocks
from shiftwatch.features.masks import Polygon
from shiftwatch.inference.backend import Backend

NAME = "predictor"
NOISE_FLOOR = 0.10
SETTLE_FRAMES = 30
"""After this many frames without motion the state has converged, and inference is skipped."""
WARM_UP_FRAMES = 3
MAX_ERROR_TO_SPEED_RATIO = 2
"""Caps the error where motion was predicted but is absent, as after an insect has left."""


class FlowPredictionCue:
    """Outputs (GRID_ROWS, GRID_COLUMNS) errors, in the unit of the flow."""

    delay_frames = 0

    def __init__(self, backend: Backend) -> None:
        self._backend = backend
        self._stream = backend.open_stream("predictor")
        self._still_frame_count = 0

    def compute_outputs(self, features: FrameFeatures) -> list[Float32Array]:
        if features.is_discontinuous:
            # Warming up on the first flow keeps motion that is in progress from scoring as new.
            self._stream.close()
            self._stream, self._still_frame_count = self._backend.open_stream("predictor"), 0
            for _ in range(WARM_UP_FRAMES):
                self._compute_error(features)
        return [self._compute_error(features)]

    def flush_stream(self) -> list[Float32Array]:
        return []

    def close(self) -> None:
        self._stream.close()

    def _compute_error(self, features: FrameFeatures) -> Float32Array:
        self._still_frame_count = 0 if features.has_motion else self._still_frame_count + 1
        if self._still_frame_count > SETTLE_FRAMES:
            return ZERO_GRID
        block_errors = self._stream.step(features.block_flow)[0]
        if not features.has_motion:
            return ZERO_GRID
        error = smooth_blocks(block_errors)
        max_error = MAX_ERROR_TO_SPEED_RATIO * smooth_blocks(features.block_speeds)
        return pool_to_cells(np.minimum(error, max_error))


class PredictionReference(ReferenceLevels):
    def describe_anomaly(self, context: AnomalyContext) -> Reason:
        return Reason("erratic", "more erratic than anything usual here")


class PredictionModel(CueHistograms):
    def __init__(self) -> None:
        super().__init__(NAME, NOISE_FLOOR)

    def compute_reference(self, activity: Activity) -> PredictionReference:
        return PredictionReference(NAME, self.compute_levels(activity))


def _create_cue(backend: Backend, masks: tuple[Polygon, ...]) -> Cue:
    reads_pixels = backend.bundle.manifest.predictor.normalisation == "grey"
    return PixelErrorCue(backend) if reads_pixels else FlowPredictionCue(backend)


SPEC = CueSpec(NAME, 1, PredictionModel, _create_cue)
