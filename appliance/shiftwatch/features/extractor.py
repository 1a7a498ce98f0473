"""Applies a camera's masks to each frame and extracts the features that cues share."""

from dataclasses import dataclass, field
from functools import cached_property, partial
from typing import cast

import cv2
import numpy as np

from shiftwatch.core.arrays import Float32Array, UInt8Array
from shiftwatch.features.falls import FallDetector
from shiftwatch.features.grid import ZERO_GRID, pool_to_cells, smooth_blocks
from shiftwatch.features.masks import Polygon, apply_masks, rasterize_polygons
from shiftwatch.features.model_inputs import build_predictor_input
from shiftwatch.features.object_tracker import ObjectTracker
from shiftwatch.features.optical_flow import ZERO_DIFFERENCE, ZERO_FLOW, FlowEstimator
from shiftwatch.features.tracks import Track
from shiftwatch.inference.backend import Backend
from shiftwatch.video.sampling import LUMA_HEIGHT, LUMA_WIDTH, Frame


@dataclass(frozen=True)
class FrameFeatures:
    frame: Frame
    luma: UInt8Array
    """(LUMA_HEIGHT, LUMA_WIDTH), 0 in masked pixels."""
    flow: Float32Array
    """(LUMA_HEIGHT, LUMA_WIDTH, 2): see `FlowEstimator.estimate_flow`. 0 in masked pixels."""
    tracks: tuple[Track, ...] = ()
    unix_time: float = 0.0
    difference: Float32Array = field(default_factory=lambda: ZERO_DIFFERENCE)
    """See `FlowEstimator.difference`."""
    fallen: tuple[Track, ...] = ()
    """See `FallDetector.update_falls`."""
    is_discontinuous: bool = False
    """Whether state carried over from earlier frames is invalid."""

    @property
    def has_motion(self) -> bool:
        return self.flow is not ZERO_FLOW

    @cached_property
    def block_flow(self) -> Float32Array:
        """(2, PREDICTOR_HEIGHT, PREDICTOR_WIDTH)"""
        return build_predictor_input(self.flow)

    @cached_property
    def block_speeds(self) -> Float32Array:
        """(PREDICTOR_HEIGHT, PREDICTOR_WIDTH): the magnitude of `block_flow`."""
        velocity_x, velocity_y = self.block_flow
        return cast(Float32Array, np.hypot(velocity_x, velocity_y))

    @cached_property
    def cell_speeds(self) -> Float32Array:
        """(GRID_ROWS, GRID_COLUMNS), in the unit of `flow`."""
        if not self.has_motion:
            return ZERO_GRID
        velocity_x, velocity_y = (
            smooth_blocks(plane, self.frame.aspect_ratio) for plane in self.block_flow
        )
        return pool_to_cells(np.hypot(velocity_x, velocity_y))


class FeatureExtractor:
    """One instance per camera. A change of frame size starts a new stream."""

    def __init__(self, masks: tuple[Polygon, ...] = (), backend: Backend | None = None) -> None:
        """Without `backend`, tracks are not classified."""
        self._is_visible = ~rasterize_polygons(masks, LUMA_WIDTH, LUMA_HEIGHT) if masks else None
        self._masks = masks
        self._flow_estimator = FlowEstimator()
        self._tracker = ObjectTracker(masks, backend)
        self._flow_frame_size = self._tracked_frame_size = (0, 0)
        self._fall_detector = FallDetector()
        self.detects_falls = False

    def extract_features(self, frame: Frame, time_origin: float = 0.0) -> FrameFeatures:
        return self.add_tracks(self.extract_motion(frame, time_origin))

    def extract_motion(self, frame: Frame, time_origin: float) -> FrameFeatures:
        """`time_origin` is the Unix time at which `frame.arrival_s` is 0."""
        if frame.size != self._flow_frame_size:
            self._flow_estimator, self._flow_frame_size = FlowEstimator(), frame.size
        luma = self._mask_luma(frame.luma)
        flow_luma = luma if frame.flow_luma is None else self._mask_luma(frame.flow_luma)
        flow = self._flow_estimator.estimate_flow(flow_luma, frame.motion_time_s)
        if flow is not ZERO_FLOW and self._is_visible is not None:
            flow = cast(Float32Array, cv2.copyTo(flow, self._is_visible.view(np.uint8)))
        unix_time, difference = time_origin + frame.arrival_s, self._flow_estimator.difference
        return FrameFeatures(frame, luma, flow, (), unix_time, difference)

    def add_tracks(self, motion: FrameFeatures) -> FrameFeatures:
        """Takes the results of `extract_motion` in order. It may run on another thread."""
        frame, luma = motion.frame, motion.luma
        if frame.size != self._tracked_frame_size:
            self._fall_detector, self._tracked_frame_size = FallDetector(), frame.size
        tracks = self._tracker.update_tracks(frame, motion.flow)
        flow = self._tracker.suppress_clutter(motion.flow)
        fallen: tuple[Track, ...] = ()
        if self.detects_falls:
            may_be_person = partial(self._tracker.may_be_person, frame)
            fallen = self._fall_detector.update_falls(
                luma, frame.time_s, frame.aspect_ratio, may_be_person
            )
        return FrameFeatures(frame, luma, flow, tracks, motion.unix_time, motion.difference, fallen)

    def _mask_luma(self, luma: UInt8Array) -> UInt8Array:
        return apply_masks(luma.copy(), self._masks) if self._masks else luma

    def end_stream(self) -> None:
        self._tracker.end_stream()
        self._flow_frame_size = self._tracked_frame_size = (0, 0)

    def close(self) -> None:
        self._tracker.close()
