"""The time base for optical flow, in which jitter and repeated frames do not inflate speeds."""

import math
from collections import deque
from statistics import fmean

import cv2
import numpy as np
from av import VideoFrame

from shiftwatch.core.arrays import UInt8Array
from shiftwatch.video.geometry import view_plane

MAX_FRAME_INTERVAL_S = 1.5
"""Flow across a longer interval is invalid."""
MAX_REPEAT_S = 0.35
"""An unchanged image within this time of the last change is treated as a repeated frame."""
SLOW_STREAM_LIMITS = (
    "too few frames for motion analysis, which needs one a second. Tamper detection and "
    "intrusion rules work, but objects are rarely followed from one frame to the next"
)

_THUMBNAIL_WIDTH, _MIN_CHANGE_LEVELS, _MIN_CHANGED_PIXELS = 120, 24, 10
_MIN_REPEAT_RUNS = 3
# After this many consecutive changed frames, no frames are compared for _CHECK_PAUSE_S.
_MAX_CHANGE_RUN, _CHECK_PAUSE_S = 12, 10.0


class RepeatDetector:
    """Recognises a stream that was padded to a higher frame rate by repeating frames."""

    def __init__(self) -> None:
        self._thumbnail: UInt8Array | None = None
        self._changed_s = self._resume_s = -math.inf
        self._changed_pixel_count = self._repeat_run_count = self._change_run_length = 0

    @property
    def has_repeats(self) -> bool:
        return self._repeat_run_count >= _MIN_REPEAT_RUNS

    def detect_repeat(self, image: VideoFrame, time_s: float) -> bool:
        if time_s < self._resume_s:
            return False
        stride = max(image.width // _THUMBNAIL_WIDTH, 1)
        thumbnail = view_plane(image, 0)[::stride, ::stride].copy()
        previous, self._thumbnail = self._thumbnail, thumbnail
        if previous is None or previous.shape != thumbnail.shape:
            return False
        pixel_count = int(np.count_nonzero(cv2.absdiff(thumbnail, previous) > _MIN_CHANGE_LEVELS))
        follows_change = time_s - self._changed_s < MAX_REPEAT_S
        if follows_change and pixel_count <= self._changed_pixel_count // 20:
            self._change_run_length = 0
            return self.has_repeats
        if pixel_count < _MIN_CHANGED_PIXELS:
            self._changed_s = -math.inf
            return False
        self._repeat_run_count += follows_change and not self._change_run_length
        self._changed_s, self._changed_pixel_count = time_s, pixel_count
        self._change_run_length += 1
        if self._change_run_length > _MAX_CHANGE_RUN:
            self._repeat_run_count, self._change_run_length = 0, 1
            self._thumbnail, self._resume_s = None, time_s + _CHECK_PAUSE_S
        return False


class MotionClock:
    """Equals the stream's time while frames are evenly spaced and distinct.

    A frame that comes early may only have followed a delayed one, so its step is at least the
    mean. A distinct frame among repeated ones was rounded to the stream's rate, so its step is
    the mean.
    """

    def __init__(self, has_timestamps: bool) -> None:
        self.offset_s = 0.0
        """This clock minus the stream's time."""
        self._has_timestamps = has_timestamps
        self._repeat_detector = RepeatDetector()
        self._steps_s: deque[float] = deque(maxlen=24)
        self._decoded_s: float | None = None
        self._distinct_s = 0.0
        self._even_step_count = 0
        self._had_repeats = False

    def mark_discontinuity(self) -> None:
        self.offset_s += 2 * MAX_FRAME_INTERVAL_S

    def add_frame(self, image: VideoFrame, time_s: float) -> bool:
        """Returns False for a repeated frame, which must not be analysed."""
        previous_s, self._decoded_s = self._decoded_s, time_s
        if self._repeat_detector.detect_repeat(image, time_s):
            return False
        step_s, self._distinct_s = time_s - self._distinct_s, time_s
        if self._repeat_detector.has_repeats != self._had_repeats:
            self._had_repeats = not self._had_repeats
            self._steps_s.clear()
        elif previous_s is not None and step_s <= MAX_FRAME_INTERVAL_S:
            self.offset_s += self._estimate_step(step_s, time_s - previous_s) - step_s
        return True

    def _estimate_step(self, step_s: float, frame_step_s: float) -> float:
        steps_s = self._steps_s
        is_even = step_s > 0.004 and steps_s and abs(step_s - steps_s[-1]) < 0.1 * step_s
        self._even_step_count = self._even_step_count + 1 if is_even else 0
        steps_s.append(step_s)
        if self._had_repeats:
            mean_step_s = fmean(steps_s)
            is_rounded = abs(step_s - mean_step_s) < frame_step_s
            return mean_step_s if is_rounded else step_s
        if self._has_timestamps and self._even_step_count >= 2:
            return step_s
        return max(step_s, fmean(steps_s))
