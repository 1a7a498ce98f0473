"""Gated optical flow: the velocity of each pixel, with lighting and camera shake removed.

Plain optical flow reports motion wherever brightness changes. Here each vector is weighted by
how much lower its residual is than those of two null models: no motion, and camera motion.
"""

import math
from typing import cast

import cv2
import numpy as np

from shiftwatch.core.arrays import Float32Array, UInt8Array
from shiftwatch.features.flow_region import (
    SUBSAMPLE,
    build_coordinates,
    fit_camera_motion,
    is_global_motion,
    is_still_outside,
    select_region,
)
from shiftwatch.features.quantiles import compute_quantile
from shiftwatch.video.motion_clock import MAX_REPEAT_S
from shiftwatch.video.sampling import LUMA_HEIGHT, LUMA_WIDTH, RATE_HZ

MAX_HOLD_S = 2.5
"""A stream may be padded from a rate so low that it holds each image for this long."""
MAX_UNCHANGED_LEVELS = 4
"""The largest per-pixel luma difference between two images that count as unchanged."""
MIN_CHANGE_LEVELS = 0.3
"""The mean luma change above noise, over _PATCH_SIZE, for which flow is computed."""

cv2.setNumThreads(1)  # at 160x96, waking a thread pool costs more than it saves

ZERO_FLOW: Float32Array = np.zeros((LUMA_HEIGHT, LUMA_WIDTH, 2), np.float32)
ZERO_FLOW.flags.writeable = False
ZERO_DIFFERENCE: Float32Array = ZERO_FLOW[..., 0]

_ILLUMINATION_KERNEL_SIZE, _PATCH_SIZE = (15, 15), (12, 12)


def _resample_to_grid(values: Float32Array) -> Float32Array:
    size = (LUMA_WIDTH, LUMA_HEIGHT)
    return cast(Float32Array, cv2.resize(values, size, interpolation=cv2.INTER_AREA))


def _estimate_illumination(values: Float32Array) -> Float32Array:
    return cast(Float32Array, cv2.blur(values, _ILLUMINATION_KERNEL_SIZE))


def _compute_contrast(
    values: Float32Array, illumination: Float32Array | None = None
) -> Float32Array:
    """Returns the local contrast in luma levels, after subtracting the illumination."""
    if illumination is None:
        illumination = _estimate_illumination(values)
    return cast(Float32Array, cv2.blur(cv2.absdiff(values, illumination), (3, 3)))


def _warp_image(image: Float32Array, coordinates: Float32Array) -> Float32Array:
    warped = cv2.remap(image, coordinates, None, cv2.INTER_LINEAR, None, cv2.BORDER_REPLICATE)
    return cast(Float32Array, warped)


class FlowEstimator:
    """Estimates the flow of one stream, frame by frame."""

    def __init__(self) -> None:
        self._dis = cv2.DISOpticalFlow.create(cv2.DISOPTICAL_FLOW_PRESET_ULTRAFAST)
        self._dis.setFinestScale(0)
        self._dis.setPatchStride(6)
        self._dis.setGradientDescentIterations(16)
        self._previous_luma: UInt8Array | None = None
        self._previous_time_s, self._moved_s = 0.0, -math.inf
        self._is_held = False
        self._flow = ZERO_FLOW
        self.difference = ZERO_DIFFERENCE
        """(LUMA_HEIGHT, LUMA_WIDTH): the change in luma behind the last flow, less exposure."""
        self._was_unchanged = self._repeats_frames = False

    def estimate_flow(self, luma: UInt8Array, time_s: float) -> Float32Array:
        """(LUMA_HEIGHT, LUMA_WIDTH, 2): x and y velocity, in pixels per 1 / RATE_HZ seconds.

        `luma` may have another size, and the result is then resampled to the grid and its unit.
        If no pixel moves, the result is the object ZERO_FLOW.
        """
        if self._previous_luma is not None:
            elapsed_s = time_s - self._previous_time_s
            if cv2.norm(luma, self._previous_luma, cv2.NORM_INF) > MAX_UNCHANGED_LEVELS:
                self._repeats_frames |= self._was_unchanged and self._flow is not ZERO_FLOW
                if self._is_held and time_s - self._moved_s < MAX_HOLD_S:
                    elapsed_s = time_s - self._moved_s
                self._flow = self._compute_gated_flow(luma, self._previous_luma, elapsed_s)
                if luma.shape != ZERO_DIFFERENCE.shape:
                    self._resample_results(*luma.shape)
                if self._flow is not ZERO_FLOW:
                    self._moved_s, self._is_held = time_s, False
            elif elapsed_s < MAX_REPEAT_S:
                self._was_unchanged = True
                return self._flow if self._repeats_frames else ZERO_FLOW
            else:
                self._flow, self._repeats_frames, self._is_held = (
                    ZERO_FLOW,
                    False,
                    self._was_unchanged,
                )
        self._previous_luma, self._previous_time_s, self._was_unchanged = luma, time_s, False
        return self._flow

    def _resample_results(self, height: int, width: int) -> None:
        self.difference = _resample_to_grid(self.difference)
        if self._flow is not ZERO_FLOW:
            scale = np.array([LUMA_WIDTH / width, LUMA_HEIGHT / height], np.float32)
            self._flow = _resample_to_grid(self._flow) * scale

    def _run_dis(self, current: UInt8Array, previous: UInt8Array) -> Float32Array:
        """Returns the backward flow. This is the dominant cost."""
        images = np.ascontiguousarray(current), np.ascontiguousarray(previous)
        return cast(Float32Array, self._dis.calc(*images, None))  # type: ignore[call-overload]

    def _compute_gated_flow(
        self, luma: UInt8Array, previous_luma: UInt8Array, elapsed_s: float
    ) -> Float32Array:
        current, previous = luma.astype(np.float32), previous_luma.astype(np.float32)
        gains = (current[SUBSAMPLE] + 4) / (previous[SUBSAMPLE] + 4)
        exposure_gain = compute_quantile(gains, 0.5)
        previous *= exposure_gain
        difference = self.difference = current - previous
        illumination_change = _estimate_illumination(difference)
        residual = _compute_contrast(difference, illumination_change)
        noise_level = 1 + 2 * compute_quantile(residual[SUBSAMPLE], 0.75)
        patch_change = cv2.blur((residual - noise_level).clip(0, 2), _PATCH_SIZE)
        region = select_region((patch_change >= MIN_CHANGE_LEVELS).view(np.uint8))
        if not region:
            return ZERO_FLOW

        compensated = cast(UInt8Array, cv2.convertScaleAbs(previous))
        backward_flow = self._run_dis(luma[region], compensated[region])
        has_camera_motion = is_global_motion(backward_flow)
        if has_camera_motion and backward_flow.shape[:2] != luma.shape:
            has_camera_motion = False
            if not is_still_outside(current, difference, region):
                region, backward_flow = np.s_[:, :], self._run_dis(luma, compensated)
                has_camera_motion = is_global_motion(backward_flow)
        coordinates = build_coordinates(*luma.shape)[region]
        origins = coordinates + backward_flow
        current = current[region]
        illumination = _estimate_illumination(current)
        # The fraction by which lighting or shake changes local contrast without object motion.
        disturbance = np.abs(illumination_change[region]) / (illumination + 16)
        disturbance += abs(exposure_gain - 1)
        camera_origins = fit_camera_motion(origins) if has_camera_motion else None
        if camera_origins is None:
            camera_origins, static_residual = coordinates, residual
        else:
            camera_residual = _compute_contrast(current - _warp_image(previous, camera_origins))
            static_residual = np.minimum(residual, camera_residual)
            shake = cv2.norm(camera_origins[SUBSAMPLE] - coordinates[SUBSAMPLE], cv2.NORM_INF)
            disturbance += 0.04 * min(shake, 1)
        # A moving object changes both its origin and its destination; a raindrop changes only one.
        static_residual = np.minimum(static_residual[region], _warp_image(static_residual, origins))
        flow_residual = _compute_contrast(current - _warp_image(previous, origins))
        residual[region] = flow_residual
        margin = 1 + compute_quantile(residual[SUBSAMPLE], 0.75)
        margins = margin + 2 * disturbance * _compute_contrast(current, illumination)
        weights = (static_residual - flow_residual - margins).clip(0, 2)
        if not cv2.hasNonZero(weights):
            return ZERO_FLOW
        weights /= 2 * elapsed_s * RATE_HZ
        flow = np.zeros((*luma.shape, 2), np.float32)
        np.multiply(camera_origins - origins, cv2.merge([weights, weights]), flow[region])
        return flow
