"""Records one camera's state over time, its outages and its peak score in each minute."""

from dataclasses import replace

from shiftwatch.core.clock import Clock
from shiftwatch.core.commands import CommandSink, SaveCoverage, SaveMinute, StoreCommand
from shiftwatch.core.records import CoverageRecord, MinuteRecord
from shiftwatch.scoring.results import FrameResult
from shiftwatch.worker.outage_monitor import OutageMonitor


class CoverageRecorder:
    """A change of state is submitted at once. Everything else waits for `collect_commands`."""

    def __init__(self, camera: str, sink: CommandSink, clock: Clock) -> None:
        self._camera, self._sink, self._clock = camera, sink, clock
        self._span: CoverageRecord | None = None
        self._minutes: list[MinuteRecord] = []
        self._outage_monitor = OutageMonitor(camera, sink)

    def record_score(self, result: FrameResult) -> None:
        arrival_s, score, per_day = result.frame.arrival_s, result.score, result.rate_per_day
        if not self._minutes or arrival_s >= self._minutes[-1].started_s + 60:
            self._minutes.append(MinuteRecord(self._camera, arrival_s, score, per_day))
        elif score > (minute := self._minutes[-1]).score or per_day < minute.per_day:
            # The score combines all cues, while the rate is that of the highest one alone.
            score, per_day = max(score, minute.score), min(per_day, minute.per_day)
            self._minutes[-1] = replace(minute, score=score, per_day=per_day)

    def record_state(self, state: str, detail: str | None, since_s: float) -> None:
        """`since_s` is when the state began. It is used only if the state has changed."""
        now_s = self._clock.get_uptime_s()
        if not self._span or (self._span.state, self._span.detail) != (state, detail):
            ended_spans = []
            if self._span:
                since_s = max(since_s, self._span.started_s)
                ended_spans.append(replace(self._span, ended_s=since_s))
            self._span = CoverageRecord(self._camera, state, detail, since_s, now_s)
            self._sink.submit_commands(*map(SaveCoverage, [*ended_spans, self._span]))
        if state in ("offline", "connecting"):
            reason = detail or "the camera sends no picture"
            self._outage_monitor.report_down(reason, self._span.started_s, now_s)
        else:
            self._outage_monitor.report_up(now_s)

    def collect_commands(self, last: bool = False) -> list[StoreCommand]:
        """Extends the open span and outage to now, and adds the minutes that have ended."""
        now_s = self._clock.get_uptime_s()
        if last:
            self._outage_monitor.close()
        commands = self._outage_monitor.event.collect_commands(now_s)
        if self._span:
            commands.append(SaveCoverage(replace(self._span, ended_s=now_s)))
        while len(self._minutes) > (0 if last else 1):
            commands.append(SaveMinute(self._minutes.pop(0)))
        return commands
