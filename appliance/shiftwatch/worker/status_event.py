"""An event without media that stays open while a camera is not fully monitored."""

from dataclasses import replace

from shiftwatch.core.commands import CommandSink, SaveEvent, StoreCommand
from shiftwatch.core.records import EventRecord
from shiftwatch.scoring.alarm import ALARM_SCORE


class StatusEvent:
    """Its kind is `offline`, and `label` names the condition."""

    def __init__(self, camera: str, label: str, sink: CommandSink) -> None:
        self._camera, self._label, self._sink = camera, label, sink
        self._record: EventRecord | None = None

    @property
    def is_open(self) -> bool:
        return self._record is not None

    def open(self, reason: str, started_s: float, now_s: float) -> None:
        self._record = EventRecord(
            self._camera, "offline", self._label, reason, started_s, now_s, score=ALARM_SCORE
        )
        self._sink.submit_commands(SaveEvent(self._record))

    def collect_commands(self, now_s: float) -> list[StoreCommand]:
        """Returns the command that extends the open event to `now_s`."""
        return [SaveEvent(replace(self._record, ended_s=now_s))] if self._record else []

    def close(self, ended_s: float) -> None:
        if self._record:
            ended = replace(self._record, ended_s=ended_s, ongoing=False)
            self._sink.submit_commands(SaveEvent(ended))
            self._record = None
