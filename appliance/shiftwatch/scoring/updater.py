"""Selects the frames that update a baseline."""

import math
from collections import deque
from dataclasses import dataclass

from shiftwatch.cues.interface import CueWindow, FrameCues
from shiftwatch.scoring.baseline import ARMED_S, Adaptation, Baseline
from shiftwatch.scoring.day_night import Lighting
from shiftwatch.scoring.threshold import BLOCK_S, AlarmThreshold
from shiftwatch.video.sampling import RATE_HZ

UPDATE_DELAY_S = 2.0
"""Samples are queued for this long, because an incident builds up before its alarm."""
ALARM_LOAD_UNIT_S = 30.0
"""An alarm adds 1 to the load, and 1 more for each of these that it lasts."""
MAX_ALARM_LOAD = 20.0
REPEAT_INTERVAL_FRACTION = 0.05
"""An alarm is a repeat if it follows another within this fraction of the expected interval."""


@dataclass(frozen=True, slots=True)
class _Sample:
    time_s: float
    lighting: Lighting
    window: CueWindow
    duration_s: float


class BaselineUpdater:
    """Leaves out alarms until their load saturates, and then adds them to the adaptation."""

    def __init__(self, baseline: Baseline) -> None:
        self.may_adapt = True
        self.alarm_load = 0.0
        self._baseline = baseline
        self._pending: deque[_Sample] = deque()
        self._time_s: float | None = None
        self._quiet_s = math.inf
        self._was_in_alarm = self._is_repeat = False

    @property
    def is_saturated(self) -> bool:
        """A baseline with little observed time is less reliable, so it saturates sooner."""
        max_load = min(2 + self._baseline.observed_s / 15, MAX_ALARM_LOAD)
        return self.may_adapt and self.alarm_load > max_load

    def observe_frame(
        self,
        cues: FrameCues,
        ratio: float,
        threshold: AlarmThreshold,
        lighting: Lighting,
        in_alarm: bool,
        is_adapted_alarm: bool,
    ) -> None:
        """`is_adapted_alarm` is whether the frame would be in an alarm without the adaptation."""
        time_s = cues.frame.time_s
        duration_s = 1 / RATE_HZ if self._time_s is None else min(time_s - self._time_s, 1.0)
        self._time_s = time_s
        self._update_alarm_load(in_alarm, duration_s, threshold.alerts_per_day)
        is_adapting = self.is_saturated if in_alarm else is_adapted_alarm
        if in_alarm:
            # The fit needs the peaks of isolated false alarms. Repeats would raise the threshold
            # without anyone being told.
            is_normal = self.may_adapt and not self._is_repeat and ratio <= threshold.outlier_cutoff
        else:
            is_normal = True
        self._update_threshold(lighting, ratio, duration_s, is_normal and not is_adapting)

        self._pending.append(_Sample(time_s, lighting, cues.window, duration_s))
        if is_adapting:
            self._adapt_to_pending(lighting, ratio, duration_s)
        elif in_alarm:
            self._pending.clear()
        else:
            is_armed = self._baseline.observed_s >= ARMED_S
            self._commit_samples(time_s - UPDATE_DELAY_S if is_armed else time_s)

    def end_stream(self) -> None:
        self._commit_samples(math.inf)
        self._time_s, self._was_in_alarm = None, False

    def _update_alarm_load(self, in_alarm: bool, duration_s: float, alerts_per_day: float) -> None:
        """Outside alarms, the load drains at twice the expected rate of false alarms."""
        expected_interval_s = 86_400 / alerts_per_day
        if in_alarm and not self._was_in_alarm:
            self._is_repeat = self._quiet_s < REPEAT_INTERVAL_FRACTION * expected_interval_s
            self.alarm_load += 1
        self._was_in_alarm = in_alarm
        self._quiet_s = 0.0 if in_alarm else self._quiet_s + duration_s
        change_per_s = 1 / ALARM_LOAD_UNIT_S if in_alarm else -2 / expected_interval_s
        load = self.alarm_load + duration_s * change_per_s
        self.alarm_load = min(max(load, 0), MAX_ALARM_LOAD + 1)

    def _update_threshold(
        self, lighting: Lighting, ratio: float, duration_s: float, is_normal: bool
    ) -> None:
        """`ratio` was computed before its frame was learnt, so the peaks are out of sample."""
        profile = self._baseline.profiles[lighting]
        if profile.observed_s <= 2 * ARMED_S:
            return
        if profile.threshold_estimator.add_ratio(ratio, duration_s, is_normal):
            profile.apply_decay(BLOCK_S)

    def _adapt_to_pending(self, lighting: Lighting, ratio: float, duration_s: float) -> None:
        adaptation = self._baseline.adaptation = self._baseline.adaptation or Adaptation()
        adaptation.profiles[lighting].threshold_estimator.add_ratio(ratio, duration_s, True)
        while self._pending:
            sample = self._pending.popleft()
            adaptation.profiles[sample.lighting].add_sample(sample.window, sample.duration_s)

    def _commit_samples(self, until_s: float) -> None:
        while self._pending and self._pending[0].time_s <= until_s:
            sample = self._pending.popleft()
            self._baseline.profiles[sample.lighting].add_sample(sample.window, sample.duration_s)
