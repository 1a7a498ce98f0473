"""Streams one camera's frames through TAR, and pauses it while no class of it is possible."""

from collections import deque
from typing import NamedTuple

import numpy as np

from shiftwatch.core.arrays import Float32Array, UInt8Array
from shiftwatch.cues.coherence_gate import CoherenceGate
from shiftwatch.cues.interaction_gate import InteractionGate
from shiftwatch.features.extractor import FrameFeatures
from shiftwatch.features.masks import Polygon, apply_masks
from shiftwatch.features.model_inputs import (
    TAR_INPUT_BUILDERS,
    WINDOW_FRAMES,
    reflect_index,
    scale_colour_image,
)
from shiftwatch.features.motion_crop import ZERO_CROP, MotionCropper
from shiftwatch.features.optical_flow import ZERO_FLOW
from shiftwatch.inference.backend import Backend
from shiftwatch.video.sampling import Scaler

MIN_WAKE_SPEED = 0.05
"""Flow whose fastest cell is slower than this is noise, and is replaced by ZERO_FLOW."""
NO_FIGHT: Float32Array = np.array([1, 0], np.float32)
NO_FIGHT.flags.writeable = False

type _Image = Float32Array | UInt8Array


class _Motion(NamedTuple):
    flow: Float32Array
    difference: Float32Array
    aspect_ratio: float


class ActionCue:
    """Outputs (classes,) probabilities. Both ends of a stream are padded by reflection.

    After `_receptive_frames` still images the network's state is constant, so skipping inference
    for further ones changes no output.

    A model that detects only fights also pauses while the gates rule one out, and the output is
    then NO_FIGHT. It resumes by catching up on the last WINDOW_FRAMES frames.
    """

    def __init__(self, backend: Backend, masks: tuple[Polygon, ...] = ()) -> None:
        graph = backend.bundle.manifest.tar
        self.delay_frames = graph.delay_frames
        self._receptive_frames = 2 * graph.delay_frames + WINDOW_FRAMES
        self._input_type = graph.normalisation
        self._build_input = TAR_INPUT_BUILDERS[graph.normalisation]
        self._still_image = ZERO_CROP if graph.normalisation == "crop" else ZERO_FLOW
        # Any other class, such as a fall, may involve only one person.
        self._is_gated = backend.bundle.manifest.classes[1:] == ("fight",)
        self._masks, self._scaler = masks, Scaler()
        self._stream = backend.open_stream("tar")
        self._still_frame_count = 0
        self._probabilities = NO_FIGHT
        self._start_stream()

    def compute_outputs(self, features: FrameFeatures) -> list[Float32Array]:
        if self._input_type == "colour":
            image = scale_colour_image(features.frame, self._scaler)
            return self._push_image(apply_masks(image, self._masks))
        self._deferred.append(self._select_motion(features))
        self._active_frame_count -= self._is_gated
        if self._active_frame_count < 0:
            if len(self._deferred) == WINDOW_FRAMES and self._images:
                self._images.clear()
                self._cropper = MotionCropper()
                self._stale_output_count = WINDOW_FRAMES - 1 + self.delay_frames
            return [NO_FIGHT]
        while self._deferred:
            outputs = self._push_image(self._render_motion(self._deferred.popleft()))
        return outputs

    def flush_stream(self) -> list[Float32Array]:
        start = len(self._images) - self._pending_count + self.delay_frames
        outputs = [
            NO_FIGHT if self._deferred else self._classify_at(start + offset)
            for offset in range(self._pending_count)
        ]
        self._start_stream()
        return outputs

    def close(self) -> None:
        self._stream.close()

    def _start_stream(self) -> None:
        self._interaction_gate, self._coherence_gate = InteractionGate(), CoherenceGate()
        self._cropper = MotionCropper()
        self._images: deque[_Image] = deque(maxlen=self.delay_frames + 1)
        self._deferred: deque[_Motion | None] = deque(maxlen=WINDOW_FRAMES)
        self._pending_count, self._is_primed = 0, False
        self._stale_output_count = 0
        """After frames were skipped, this many outputs still depend on those before them."""
        # The gates have no history yet.
        self._active_frame_count: int = WINDOW_FRAMES + self.delay_frames

    def _select_motion(self, features: FrameFeatures) -> _Motion | None:
        """Returns None if the network is to see a still image. Resumes it for a possible fight."""
        is_incoherent = self._is_gated and self._coherence_gate.detect_incoherence(features)
        if self._is_gated and not self._interaction_gate.allows_interaction(features):
            return None
        if not features.has_motion or features.cell_speeds.max() <= MIN_WAKE_SPEED:
            return None
        if is_incoherent:
            self._active_frame_count = max(self._active_frame_count, self.delay_frames + 1)
        return _Motion(features.flow, features.difference, features.frame.aspect_ratio)

    def _render_motion(self, motion: _Motion | None) -> Float32Array:
        if motion is None:
            self._cropper.skip_frame()
            return self._still_image
        return motion.flow if self._input_type == "motion" else self._cropper.crop_motion(*motion)

    def _push_image(self, image: _Image) -> list[Float32Array]:
        self._images.append(image)
        if self._pending_count < self.delay_frames:
            self._pending_count += 1
            return []
        return [self._classify_at(len(self._images) - 1)]

    def _classify_at(self, last_index: int) -> Float32Array:
        """Steps through the image at `last_index`; at a stream's start, its whole history too."""
        step_count = 1 if self._is_primed else self._receptive_frames
        self._is_primed = True
        for index in range(last_index + 1 - step_count, last_index + 1):
            self._step_network(self._images[reflect_index(index, len(self._images))])
        if self._stale_output_count:
            self._stale_output_count -= 1
            return NO_FIGHT
        return self._probabilities

    def _step_network(self, image: _Image) -> None:
        self._still_frame_count = self._still_frame_count + 1 if image is self._still_image else 0
        if self._still_frame_count <= self._receptive_frames:
            logits = self._stream.step(self._build_input(image))
            odds = np.exp(logits - logits.max())
            self._probabilities = odds / odds.sum()
