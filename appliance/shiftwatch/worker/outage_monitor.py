"""Raises an `offline` event for a long outage, or for many short ones."""

from collections import deque
from dataclasses import dataclass

from shiftwatch.core.commands import CommandSink
from shiftwatch.worker.status_event import StatusEvent

OFFLINE_ALARM_S = 60.0
"""The total downtime within WINDOW_S that raises the event."""
WINDOW_S = 600.0
MIN_UPTIME_S = 30.0
"""The event starts with the first of the outages that have less uptime than this between them."""
RECOVERY_S, FLAPPING_RECOVERY_S = 5.0, 120.0
"""The uptime that ends the event, after one outage and after repeated ones."""
FLAPPING_DOWNTIME_S = 20.0
"""A camera is flapping if it was down for this long besides its longest outage."""


@dataclass(slots=True)
class _Outage:
    started_s: float
    ended_s: float


class OutageMonitor:
    def __init__(self, camera: str, sink: CommandSink) -> None:
        self.event = StatusEvent(camera, "offline", sink)
        self._outages: deque[_Outage] = deque()
        self._is_down = False
        self._series_started_s = 0.0

    def report_down(self, reason: str, since_s: float, now_s: float) -> None:
        if not self._is_down:
            if not self._outages or since_s - self._outages[-1].ended_s >= MIN_UPTIME_S:
                self._series_started_s = since_s
            self._outages.append(_Outage(since_s, now_s))
            self._is_down = True
        self._outages[-1].ended_s = now_s
        while self._outages[0].ended_s < now_s - WINDOW_S:
            self._outages.popleft()
        if not self.event.is_open and sum(self._list_durations_s()) >= OFFLINE_ALARM_S:
            if self._is_flapping():
                reason = f"the connection drops again and again: {reason}"
            self.event.open(reason, self._series_started_s, now_s)

    def report_up(self, now_s: float) -> None:
        if self._is_down:
            self._outages[-1].ended_s, self._is_down = now_s, False
        if self.event.is_open:
            recovery_s = FLAPPING_RECOVERY_S if self._is_flapping() else RECOVERY_S
            if now_s - self._outages[-1].ended_s >= recovery_s:
                self.close()

    def close(self) -> None:
        if self.event.is_open:
            self.event.close(self._outages[-1].ended_s)
            self._outages.clear()

    def _list_durations_s(self) -> list[float]:
        return [outage.ended_s - outage.started_s for outage in self._outages]

    def _is_flapping(self) -> bool:
        durations_s = self._list_durations_s()
        return sum(durations_s) - max(durations_s) >= FLAPPING_DOWNTIME_S
