"""One open event: its description, its frames and its clip."""

import math
from dataclasses import replace
from weakref import WeakSet

from shiftwatch.core.commands import AppendClip, CommandSink, SaveEvent
from shiftwatch.core.records import EventRecord, FrameRecord
from shiftwatch.cues.triggers import Explanation
from shiftwatch.events.clips import ClipWriter
from shiftwatch.events.event_descriptors import EventDescriptors
from shiftwatch.events.event_objects import EventObjects
from shiftwatch.events.frame_renderer import FrameRenderer
from shiftwatch.events.transcoder import Transcoder
from shiftwatch.features.grid import Region
from shiftwatch.scoring.alarm import MAX_EVENT_S, QUIET_PERIOD_S
from shiftwatch.scoring.results import FrameResult
from shiftwatch.video.packet_buffer import PacketBuffer

COMMIT_INTERVAL_S = 1.0
TAMPER_MEDIA_S = 15.0
"""A lens may stay covered for months, so only the start of a tamper event has media."""
COMMIT_INTERVAL_WITHOUT_MEDIA_S = 300.0


def describe_location(region: Region) -> str:
    left, top, right, bottom = region
    if (right - left) * (bottom - top) > 0.5:
        return "whole picture"
    row = ("top", "", "bottom")[int((top + bottom) * 1.5)]
    column = ("left", "", "right")[int((left + right) * 1.5)]
    return f"{row} {column}".strip() or "centre"


def _compute_frame_interval_s(event_age_s: float) -> float:
    """Five frames a second at first, falling to one in 2 s."""
    return min(max(event_age_s / 10, 0.15), 2.0)


class OpenEvent:
    def __init__(
        self,
        record: EventRecord,
        sink: CommandSink,
        renderer: FrameRenderer | None,
        packet_buffer: PacketBuffer | None,
        transcoders: WeakSet[Transcoder],
    ) -> None:
        """Without `renderer`, the event has no frames and no clip."""
        self._record, self._sink, self._renderer = record, sink, renderer
        self._objects, self._descriptors = EventObjects(), EventDescriptors()
        self._unsaved_frames: list[FrameRecord] = []
        self._frame_count = self._reason_priority = 0
        self._next_frame_s = self._next_commit_s = -math.inf
        media_duration_s = TAMPER_MEDIA_S if record.kind == "tamper" else MAX_EVENT_S
        self._media_end_s = record.started_s + media_duration_s
        self._clip = None
        if renderer and packet_buffer:
            self._clip = ClipWriter(
                packet_buffer, record.started_s, renderer, self._append_clip, transcoders
            )

    def add_result(self, result: FrameResult, explanation: Explanation | None) -> None:
        now_s = result.frame.arrival_s
        records_media = now_s <= self._media_end_s
        is_frame_due = explanation and records_media and now_s >= self._next_frame_s
        involved_tracks = explanation.tracks if explanation else ()
        self._objects.add_frame(now_s - self._record.started_s, result.tracks, involved_tracks)
        if explanation:
            self._update_record(result, explanation)
            if self._record.kind != "tamper":
                self._descriptors.add_explanation(explanation)
            if is_frame_due:
                self._add_frame(result, explanation.region)
        has_changes = self._unsaved_frames or is_frame_due or not records_media
        if has_changes and now_s >= self._next_commit_s:
            interval_s = COMMIT_INTERVAL_S if records_media else COMMIT_INTERVAL_WITHOUT_MEDIA_S
            self._next_commit_s = now_s + interval_s
            self._commit_event()
        if self._clip:
            # A file's packets are read ahead of its results, so the clip needs an upper bound.
            until_s = min(now_s + 1, self._media_end_s + QUIET_PERIOD_S)
            self._clip.write_packets(until_s, last=not records_media)

    def set_renderer(self, renderer: FrameRenderer | None) -> None:
        """Ends the clip and drops unsaved frames, because both have the old privacy masks."""
        self._renderer, self._clip, self._unsaved_frames = renderer, None, []

    def close(self, clip_end_s: float) -> None:
        if self._clip:
            self._clip.write_packets(clip_end_s, last=True)
        self._record = replace(self._record, ongoing=False)
        self._commit_event()

    def _update_record(self, result: FrameResult, explanation: Explanation) -> None:
        """An anomaly takes the reason of highest priority, and then of highest score."""
        record, reason = replace(self._record, ended_s=result.frame.arrival_s), explanation.reason
        if new_zones := [zone for zone in explanation.zones if zone not in record.zones]:
            record = replace(record, zones=(*record.zones, *new_zones))
        if record.kind == "rule":  # the class in the text becomes more certain over time
            location = record.place or describe_location(explanation.region)
            record = replace(record, reason=reason.text, place=location)
        elif record.kind == "anomaly":
            is_peak = result.score > record.score
            if is_peak:
                record = replace(record, score=result.score, per_day=result.rate_per_day)
            if (reason.priority, is_peak) > (self._reason_priority, False):
                self._reason_priority = reason.priority
                location = describe_location(explanation.region)
                record = replace(record, label=reason.label, reason=reason.text, place=location)
        self._record = record

    def _add_frame(self, result: FrameResult, region: Region) -> None:
        arrival_s = result.frame.arrival_s
        interval_s = _compute_frame_interval_s(arrival_s - self._record.started_s)
        self._next_frame_s = arrival_s + interval_s
        if self._renderer:
            scores = (result.score, result.regularity, result.p_anomaly)
            jpeg = self._renderer.render_jpeg(result.frame.image)
            self._unsaved_frames.append(
                FrameRecord(self._frame_count, arrival_s, *scores, region, jpeg)
            )
            self._frame_count += 1

    def _append_clip(self, fragments: bytes) -> None:
        self._sink.submit_commands(AppendClip(self._record.id, fragments))

    def _commit_event(self) -> None:
        if self._clip and self._clip.first_frame_s is not None:
            offset_s = self._record.started_s - self._clip.first_frame_s
            self._record = replace(self._record, clip_offset_s=offset_s)
        record = self._objects.annotate_record(self._record)
        record = replace(record, descriptors=self._descriptors.compute_descriptors())
        self._sink.submit_commands(SaveEvent(record, tuple(self._unsaved_frames)))
        self._unsaved_frames = []
