"""The alarm's hysteresis: when a sequence of scores opens and closes an event."""

import math
from collections.abc import Sequence

ALARM_SCORE = 1.0
MAX_COMBINED_SCORE = 0.999
SUSTAIN_SCORE = 0.85
"""While an alarm is active, a frame with at least this score belongs to the incident."""
SCORE_HALF_LIFE_S = 4.0
QUIET_PERIOD_S = 3.0
HELD_QUIET_PERIOD_S = 12.0
"""The quiet period while an object that caused the alarm is still moving in the view."""
MAX_EVENT_S = 120.0


def combine_scores(cue_scores: Sequence[float]) -> float:
    """Reaches ALARM_SCORE only if one cue does. Below it, several raised cues outrank one."""
    if (highest := max(cue_scores)) >= ALARM_SCORE:
        return highest
    combined = math.sqrt(1 - math.prod(1 - score * score for score in cue_scores))
    return max(min(combined, MAX_COMBINED_SCORE), highest)


class Alarm:
    """Starts at ALARM_SCORE, and ends after QUIET_PERIOD_S below SUSTAIN_SCORE or MAX_EVENT_S."""

    def __init__(self) -> None:
        self.score = 0.0
        """The frame's score, or the decaying score of earlier frames if that is higher."""
        self.started_s: float | None = None
        self.is_triggered = False
        """Whether the latest frame belongs to the incident."""
        self._time_s = self._triggered_s = -math.inf

    @property
    def is_active(self) -> bool:
        return self.started_s is not None

    def update(
        self, cue_scores: Sequence[float], time_s: float, may_begin: bool, is_held: bool = False
    ) -> None:
        quiet_period_s = HELD_QUIET_PERIOD_S if is_held else QUIET_PERIOD_S
        # The cap keeps a decaying score from starting an event.
        decay = 0.5 ** ((time_s - self._time_s) / SCORE_HALF_LIFE_S)
        self.score = max(combine_scores(cue_scores), min(self.score, ALARM_SCORE) * decay)
        frame_score, self._time_s = max(cue_scores), time_s
        if self.started_s is None:
            if may_begin and frame_score >= ALARM_SCORE:
                self.started_s = time_s
        elif time_s - self._triggered_s > quiet_period_s or time_s - self.started_s > MAX_EVENT_S:
            self.started_s = None
        self.is_triggered = self.is_active and frame_score >= SUSTAIN_SCORE
        if self.is_triggered:
            self._triggered_s = time_s
