"""The predictor cue for the paper's networks, which reconstruct or predict windows of images."""

from collections import deque

import cv2
import numpy as np

from shiftwatch.core.arrays import Float32Array, UInt8Array
from shiftwatch.features.extractor import FrameFeatures
from shiftwatch.features.grid import GRID_COLUMNS, GRID_ROWS
from shiftwatch.features.model_inputs import build_grey_input, reflect_index
from shiftwatch.inference.backend import Backend

ERROR_SCALE = 10
"""Makes the predictor cue's noise floor equal to an RMS error of 2.5 luma levels."""


class PixelErrorCue:
    """Outputs (GRID_ROWS, GRID_COLUMNS) scaled RMS errors, once per complete window."""

    def __init__(self, backend: Backend) -> None:
        graph = backend.bundle.manifest.predictor
        self._stream = backend.open_stream("predictor")
        self._input_length, self._output_length = graph.frame[1], graph.output[1]
        self.delay_frames = self._output_length - 1
        self._lumas: deque[UInt8Array] = deque(maxlen=self._input_length)
        self._pending_count = 0

    def compute_outputs(self, features: FrameFeatures) -> list[Float32Array]:
        outputs = self.flush_stream() if features.is_discontinuous else []
        self._lumas.append(features.luma)
        self._pending_count += 1
        if self._pending_count == self._output_length:
            outputs += self._compute_pending_errors()
        return outputs

    def flush_stream(self) -> list[Float32Array]:
        outputs = self._compute_pending_errors() if self._pending_count else []
        self._lumas.clear()
        return outputs

    def close(self) -> None:
        self._stream.close()

    def _compute_pending_errors(self) -> list[Float32Array]:
        luma_count = len(self._lumas)
        images = [
            build_grey_input(self._lumas[reflect_index(index, luma_count)])
            for index in range(luma_count - self._input_length, luma_count)
        ]
        squared_errors = self._stream.step(np.stack(images))[-self._pending_count :]
        self._pending_count = 0
        cell_means = (
            cv2.resize(errors, (GRID_COLUMNS, GRID_ROWS), interpolation=cv2.INTER_AREA)
            for errors in squared_errors
        )
        return [ERROR_SCALE * np.sqrt(means) for means in cell_means]
