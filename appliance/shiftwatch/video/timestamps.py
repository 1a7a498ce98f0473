"""Normalizes a stream's timestamps to strictly increasing times."""

from collections import deque
from statistics import median

DEFAULT_STEP_S = 0.04


class TimestampNormalizer:
    """Follows timestamps while their steps are between 0 and `max_step_s`.

    A timestamp that is missing, repeated, earlier or too much later advances the time by the mean
    step, and later timestamps are followed from there. That also covers a 32-bit wrap.
    """

    def __init__(self, max_step_s: float, mean_step_s: float = DEFAULT_STEP_S) -> None:
        self.repair_count = 0
        self.has_jumped = False
        """Whether the latest timestamp was repaired, and over 1 s from the one before it."""
        self._time_s: float | None = None
        self._max_step_s = max_step_s
        self._mean_step_s = mean_step_s
        self._timestamp_s: float | None = None

    def normalize_timestamp(self, timestamp_s: float | None) -> float:
        """Returns the time of the next frame, from 0."""
        step_s = (
            0.0
            if timestamp_s is None or self._timestamp_s is None
            else timestamp_s - self._timestamp_s
        )
        had_timestamp, self._timestamp_s = self._timestamp_s is not None, timestamp_s
        self.has_jumped = not -1 < step_s <= self._max_step_s
        if self._time_s is None:
            self._time_s = 0.0
        elif 0 < step_s <= self._max_step_s:
            self._mean_step_s += (min(step_s, 1.0) - self._mean_step_s) / 8
            self._time_s += self._correct_step(step_s)
        else:
            self.repair_count += had_timestamp  # a connection's first frame has no timestamp
            self._time_s += self._correct_step(self._mean_step_s)
        return self._time_s

    def _correct_step(self, step_s: float) -> float:
        return step_s


class LiveTimestampNormalizer(TimestampNormalizer):
    """Also corrects a camera whose timestamps run at a wrong rate, using arrival times.

    One instance serves all of a camera's connections, so the estimated rate is kept.
    """

    MAX_STEP_S = 5.0
    RATE_WINDOW_S = 2.0

    def __init__(self) -> None:
        super().__init__(self.MAX_STEP_S)
        self.arrival_s = 0.0
        """Set before each packet is decoded."""
        self._window_start_s: float | None = None
        self._window_stream_s = 0.0
        # A stall and the burst after it distort two windows; the median of seven ignores them.
        self._clock_ratios = deque([1.0], maxlen=7)

    def mark_reconnection(self) -> None:
        self._timestamp_s = self._window_start_s = None
        if self._time_s is not None:
            self._time_s += self.MAX_STEP_S

    def _correct_step(self, step_s: float) -> float:
        self._window_stream_s += step_s
        if (
            self._window_start_s is None
            or self.arrival_s - self._window_start_s >= self.RATE_WINDOW_S
        ):
            if self._window_start_s is not None:
                self._clock_ratios.append(
                    (self.arrival_s - self._window_start_s) / self._window_stream_s
                )
            self._window_start_s, self._window_stream_s = self.arrival_s, 0.0
        clock_ratio = median(self._clock_ratios) if len(self._clock_ratios) > 3 else 1.0
        return step_s if 0.8 < clock_ratio < 1.25 else step_s * clock_ratio
