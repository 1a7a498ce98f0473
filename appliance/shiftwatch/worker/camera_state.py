"""Derives a camera's state, as `status` and the coverage table name it."""

import logging
import math
from dataclasses import dataclass

from shiftwatch.pipeline import Pipeline
from shiftwatch.video.motion_clock import SLOW_STREAM_LIMITS
from shiftwatch.worker.camera_source import CameraSource

log = logging.getLogger(__name__)

STATE_HOLD_S = 10.0
"""How long an overload or a failure determines the state, so that coverage has few spans."""


@dataclass(frozen=True, slots=True)
class CameraState:
    name: str
    since_s: float
    detail: str | None = None


class CameraStateTracker:
    def __init__(self, camera: str) -> None:
        self.state = CameraState("connecting", 0.0)
        self.failed_s = -math.inf
        """When the analysis last raised an exception."""
        self._camera = camera
        self._dropped_count, self._dropped_s, self._updated_s = 0, -math.inf, 0.0

    def update_state(self, source: CameraSource, pipeline: Pipeline, now_s: float) -> CameraState:
        if source.frames.dropped_count > self._dropped_count:
            self._dropped_count, self._dropped_s = source.frames.dropped_count, now_s
        state = self._derive_state(source, pipeline, now_s)
        if state.name == "overloaded" != self.state.name:
            log.warning("%s: the device is overloaded, and frames are being dropped", self._camera)
        self.state, self._updated_s = state, now_s
        return state

    def _derive_state(self, source: CameraSource, pipeline: Pipeline, now_s: float) -> CameraState:
        reader, error = source.reader, source.reader.error
        if not reader.is_streaming:
            since_s = reader.last_video_s or now_s  # a stall is detected only after a timeout
            if error:
                return CameraState("offline", since_s, str(error))
            return CameraState("connecting", since_s)
        if now_s - self.failed_s < STATE_HOLD_S:
            return CameraState("offline", now_s, "its analysis fails; the log has the details")
        if pipeline.tamper_detector.trigger:
            return CameraState("tampered", now_s)
        if pipeline.tamper_detector.is_dark:
            return CameraState("dark", now_s)
        if not pipeline.is_within_schedule:
            return CameraState("off_schedule", now_s)
        if reader.is_too_slow:
            return CameraState("slow", now_s, SLOW_STREAM_LIMITS)
        if now_s - self._dropped_s < STATE_HOLD_S:
            return CameraState("overloaded", self._updated_s)
        return CameraState("watching" if pipeline.scorer.is_armed else "learning", now_s)
