"""Opens and closes one camera's events: one for each active trigger."""

import math
from collections.abc import Callable, Iterable
from weakref import WeakSet

from shiftwatch.core.commands import CommandSink
from shiftwatch.core.records import EventRecord
from shiftwatch.cues.triggers import Explanation, Trigger
from shiftwatch.events.frame_renderer import FrameRenderer
from shiftwatch.events.open_event import OpenEvent
from shiftwatch.events.transcoder import Transcoder
from shiftwatch.scoring.alarm import ALARM_SCORE
from shiftwatch.scoring.results import FrameResult
from shiftwatch.video.packet_buffer import PacketBuffer


class EventRecorder:
    def __init__(
        self,
        camera: str,
        sink: CommandSink,
        renderer: FrameRenderer | None,
        get_packet_buffer: Callable[[], PacketBuffer | None],
    ) -> None:
        """Without `renderer`, events are recorded with no frames and no clips."""
        self._camera, self._sink, self._renderer = camera, sink, renderer
        self._get_packet_buffer = get_packet_buffer
        self._open_events: dict[str, OpenEvent] = {}
        self._transcoders = WeakSet[Transcoder]()
        self._frame_size = (0, 0)
        self._arrival_s = -math.inf

    def record_result(self, result: FrameResult) -> None:
        if result.frame.size != self._frame_size:
            self.close()
        if self._open_events:
            active_keys = {trigger.key for trigger in result.triggers}
            self._close_events(self._open_events.keys() - active_keys)
        self._frame_size, self._arrival_s = result.frame.size, result.frame.arrival_s
        for trigger in result.triggers:
            if trigger.key not in self._open_events and trigger.explanation:
                self._open_events[trigger.key] = self._open_event(trigger, trigger.explanation)
            if event := self._open_events.get(trigger.key):
                event.add_result(result, trigger.explanation)

    def set_renderer(self, renderer: FrameRenderer | None) -> None:
        self._renderer = renderer
        for event in self._open_events.values():
            event.set_renderer(renderer)

    def close(self) -> None:
        """Ends every open event. Recording can go on afterwards."""
        self._close_events(list(self._open_events))

    def _open_event(self, trigger: Trigger, explanation: Explanation) -> OpenEvent:
        record = EventRecord(
            self._camera,
            trigger.kind,
            explanation.reason.label,
            explanation.reason.text,
            started_s=max(self._arrival_s - trigger.onset_offset_s, 0),
            ended_s=self._arrival_s,
            score=0.0 if trigger.kind == "anomaly" else ALARM_SCORE,
            rule=trigger.rule,
        )
        return OpenEvent(
            record, self._sink, self._renderer, self._get_packet_buffer(), self._transcoders
        )

    def _close_events(self, keys: Iterable[str]) -> None:
        """The alarm's quiet period has already supplied the clip's post-roll."""
        for key in keys:
            self._open_events.pop(key).close(self._arrival_s + 1)
