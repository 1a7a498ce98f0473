"""Detects a camera that keeps sending an identical image."""

import numpy as np

from shiftwatch.core.arrays import UInt8Array

FREEZE_TIMEOUT_S = 20.0


class FreezeDetector:
    """A still scene repeats exactly between keyframes, but sensor noise differs at each one."""

    def __init__(self) -> None:
        self.is_frozen = False
        self._luma: UInt8Array | None = None
        self._changed_s: float | None = None
        self._keyframe_count = 0

    def count_keyframe(self) -> None:
        self._keyframe_count += 1

    def detect_freeze(self, luma: UInt8Array, arrival_s: float) -> bool:
        """Returns True once per FREEZE_TIMEOUT_S while the image is frozen."""
        if self._luma is not None and not np.array_equal(luma, self._luma):
            self.is_frozen, self._changed_s, self._keyframe_count = False, arrival_s, 0
        self._luma = luma
        if (
            self._changed_s is None
            or arrival_s - self._changed_s < FREEZE_TIMEOUT_S
            or self._keyframe_count < 3
        ):
            return False
        self._changed_s, self._keyframe_count = arrival_s, 0
        self.is_frozen = bool(luma.std() > 3)  # a black image is constant too, and is not a fault
        return self.is_frozen
