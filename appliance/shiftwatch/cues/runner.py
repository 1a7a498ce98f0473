"""Runs every registered cue on one camera's features."""

from dataclasses import replace

from shiftwatch.cues.interface import FrameCues
from shiftwatch.cues.registry import CUE_SPECS
from shiftwatch.cues.ring_buffer import FrameRingBuffer
from shiftwatch.features.extractor import FrameFeatures
from shiftwatch.features.masks import Polygon
from shiftwatch.features.optical_flow import ZERO_FLOW
from shiftwatch.inference.backend import Backend
from shiftwatch.video.motion_clock import MAX_FRAME_INTERVAL_S


class CueRunner:
    """Returns one `FrameCues` per frame, `delay_frames` later."""

    def __init__(self, backend: Backend, masks: tuple[Polygon, ...] = ()) -> None:
        self.cues = {
            spec.name: spec.create_cue(backend, masks) for spec in CUE_SPECS if spec.create_cue
        }
        self.delay_frames = max(cue.delay_frames for cue in self.cues.values())
        self._ring_buffer = FrameRingBuffer(self.delay_frames)
        self._first_features: FrameFeatures | None = None
        self._previous_time_s: float | None = None
        self._follows_gap = False

    def push_features(self, features: FrameFeatures) -> list[FrameCues]:
        time_s = features.frame.motion_time_s
        previous_time_s, self._previous_time_s = self._previous_time_s, time_s
        if previous_time_s is None:
            # A stream's first frame has no flow, so it waits for that of the second.
            self._first_features = replace(features, is_discontinuous=True)
            return []
        if first_features := self._first_features:
            self._first_features = None
            if time_s - previous_time_s > MAX_FRAME_INTERVAL_S:
                self._follows_gap, features = True, replace(features, flow=ZERO_FLOW)
            ready = self._run_cues(
                replace(first_features, flow=features.flow, difference=features.difference)
            )
            return ready + self._run_cues(features)
        if self._follows_gap:
            features = replace(features, is_discontinuous=True)
        self._follows_gap = time_s - previous_time_s > MAX_FRAME_INTERVAL_S
        return self._run_cues(replace(features, flow=ZERO_FLOW) if self._follows_gap else features)

    def flush_stream(self) -> list[FrameCues]:
        ready = self._run_cues(self._first_features) if self._first_features else []
        for name, cue in self.cues.items():
            self._ring_buffer.add_outputs(name, cue.flush_stream())
        self._first_features, self._previous_time_s, self._follows_gap = None, None, False
        return ready + self._ring_buffer.flush_stream()

    def close(self) -> None:
        for cue in self.cues.values():
            cue.close()

    def _run_cues(self, features: FrameFeatures) -> list[FrameCues]:
        self._ring_buffer.add_frame(features)
        for name, cue in self.cues.items():
            self._ring_buffer.add_outputs(name, cue.compute_outputs(features))
        return self._ring_buffer.pop_ready()
