"""Completes the records of a worker process that has died."""

import threading
from collections.abc import Collection
from dataclasses import replace

from shiftwatch.core.clock import Clock
from shiftwatch.core.commands import CommandSink, SaveCoverage, SaveEvent, StoreCommand
from shiftwatch.core.records import CoverageRecord, EventRecord
from shiftwatch.worker.outage_monitor import OutageMonitor

CRASH_DETAIL = "its worker process stopped, and is started again"


class WorkerLedger:
    """A CommandSink that remembers each camera's open span and the ongoing events."""

    def __init__(self, sink: CommandSink, clock: Clock) -> None:
        self._sink, self._clock = sink, clock
        self._spans: dict[str, CoverageRecord] = {}
        self._ongoing_events: dict[str, EventRecord] = {}
        self._outage_monitors: dict[str, OutageMonitor] = {}
        self._lock = threading.Lock()

    def submit_commands(self, *commands: StoreCommand) -> None:
        with self._lock:
            for command in commands:
                match command:
                    case SaveEvent(event) if event.ongoing:
                        self._ongoing_events[event.id] = event
                    case SaveEvent(event):
                        self._ongoing_events.pop(event.id, None)
                    case SaveCoverage(span):
                        previous = self._spans.get(span.camera)
                        if previous and previous.detail == CRASH_DETAIL:
                            self._sink.submit_commands(
                                SaveCoverage(replace(previous, ended_s=span.started_s))
                            )
                        self._spans[span.camera] = span
            self._sink.submit_commands(*commands)

    def record_crash(self, cameras: Collection[str], failed_s: float) -> None:
        """Ends the ongoing events, and starts a gap for each of `cameras` at `failed_s`."""
        with self._lock:
            commands: list[StoreCommand] = [
                SaveEvent(replace(event, ongoing=False)) for event in self._ongoing_events.values()
            ]
            self._ongoing_events.clear()
            for camera in cameras:
                started_s = failed_s
                if span := self._spans.get(camera):
                    started_s = max(failed_s, span.started_s)
                    commands.append(SaveCoverage(replace(span, ended_s=started_s)))
                gap = CoverageRecord(
                    camera, "offline", CRASH_DETAIL, started_s, self._clock.get_uptime_s()
                )
                self._spans[camera] = gap
                commands.append(SaveCoverage(gap))
            self._sink.submit_commands(*commands)

    def update_outages(self, cameras: Collection[str]) -> None:
        """Call it each second. Raises `offline` if the worker stays down or keeps crashing."""
        now_s = self._clock.get_uptime_s()
        with self._lock:
            for camera, span in self._spans.items():
                if span.detail == CRASH_DETAIL and camera in cameras:
                    monitor = self._outage_monitors.setdefault(
                        camera, OutageMonitor(camera, self._sink)
                    )
                    monitor.report_down(CRASH_DETAIL, span.started_s, now_s)
                elif camera in self._outage_monitors:
                    self._outage_monitors[camera].report_up(now_s)
