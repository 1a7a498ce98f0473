"""One camera's object tracker: decoded frames in, confirmed tracks out."""

import itertools
import math

from shiftwatch.core.arrays import Float32Array, UInt8Array
from shiftwatch.features.blob_tracker import BlobTracker
from shiftwatch.features.foreground import CELL_SIZE
from shiftwatch.features.masks import Polygon, apply_masks
from shiftwatch.features.optical_flow import ZERO_FLOW
from shiftwatch.features.track_classifier import TrackClassifier
from shiftwatch.features.tracks import Box, Track
from shiftwatch.inference.backend import Backend
from shiftwatch.video.sampling import Frame, Scaler

IMAGE_AREA, MIN_IMAGE_HEIGHT, MAX_IMAGE_SIDE = 49_152, 176, 768
# While nothing moves, frames are analysed at this interval.
IDLE_INTERVAL_S = 0.45
# Tracks and candidates that have been stationary for this long do not prevent idling.
IDLE_AFTER_S = 3.0
MIN_PERSON_PROBABILITY = 0.05


def compute_image_size(width: int, height: int) -> tuple[int, int]:
    """The size at which a frame is tracked: nearly its own aspect ratio, in whole cells."""
    scale = max(math.sqrt(IMAGE_AREA / (width * height)), MIN_IMAGE_HEIGHT / height)
    step = 2 * CELL_SIZE
    scaled_width, scaled_height = (
        min(max(round(side * scale / step), 2) * step, MAX_IMAGE_SIDE) for side in (width, height)
    )
    return scaled_width, scaled_height


class ObjectTracker:
    """Tracks the objects outside `masks`. One thread uses it at a time."""

    def __init__(self, masks: tuple[Polygon, ...] = (), backend: Backend | None = None) -> None:
        """Every track has class "other" unless the bundle of `backend` has an object classifier."""
        self._classifier = None
        if backend and backend.bundle.manifest.objects:
            self._classifier = TrackClassifier(backend.open_stream("objects"), masks)
        self._masks = masks
        self._scaler = Scaler()
        self._track_ids = itertools.count(1)
        self._tracker: BlobTracker | None = None
        self._frame_size = (0, 0)

    def update_tracks(self, frame: Frame, flow: Float32Array) -> tuple[Track, ...]:
        """The confirmed tracks in `frame`, oldest first. `flow` is FlowEstimator's result for it.

        A frame of another size, or with an earlier time, starts a new stream.
        """
        tracker, time_s = self._tracker, frame.time_s
        if tracker is None or frame.size != self._frame_size or time_s < tracker.time_s:
            self._frame_size = frame.size
            self._tracker = BlobTracker(self._scale_luma(frame), time_s, self._track_ids)
            return ()
        is_idle = (
            flow is ZERO_FLOW
            and time_s - tracker.time_s < IDLE_INTERVAL_S
            and all(time_s - state.anchored_s >= IDLE_AFTER_S for state in tracker.states)
        )
        if not is_idle and time_s > tracker.time_s:
            tracker.update_states(self._scale_luma(frame), flow, time_s)
        states = [state for state in tracker.states if state.track_id]
        if states and self._classifier:
            self._classifier.classify_tracks(frame, states)
        return tuple(state.build_track(time_s) for state in states)

    def may_be_person(self, frame: Frame, box: Box) -> bool:
        classifier = self._classifier
        return (
            not classifier
            or classifier.compute_person_probability(frame, box) >= MIN_PERSON_PROBABILITY
        )

    def suppress_clutter(self, flow: Float32Array) -> Float32Array:
        """The flow of the last `update_tracks`, without that of snow and strands of web."""
        if self._tracker is None or flow is ZERO_FLOW:
            return flow
        return self._tracker.suppress_clutter(flow)

    def end_stream(self) -> None:
        """Ends every track and discards the background. Track ids are not reused."""
        self._tracker = None

    def close(self) -> None:
        if self._classifier:
            self._classifier.close()

    def _scale_luma(self, frame: Frame) -> UInt8Array:
        width, height = compute_image_size(*frame.size)
        luma = self._scaler.resize_to_array(frame.image, width, height, "gray")
        return apply_masks(luma, self._masks)
