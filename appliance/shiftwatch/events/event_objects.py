"""Collects the objects that an event involves: their classes and paths."""

from dataclasses import replace

from shiftwatch.core.records import EventRecord, TrackRecord
from shiftwatch.cues.track_model import OBJECT_NOUNS
from shiftwatch.features.tracks import Track

MAX_TRACK_COUNT = 16
MAX_POINT_COUNT = 120
"""Per track. When it is reached, every second point is dropped."""
MIN_POINT_INTERVAL_S = 0.25
MIN_RELATIVE_FRAME_COUNT = 0.3
"""A track counts towards `objects` if it caused this fraction of the frames that the top one did,
so that a passer-by who crosses the region does not."""


class _TrackHistory:
    def __init__(self, track: Track) -> None:
        self.latest, self.frame_count = track, 0
        self.points: list[tuple[float, float, float, float, float]] = []
        self._interval_s = MIN_POINT_INTERVAL_S

    def add_position(self, track: Track, offset_s: float) -> None:
        self.latest = track
        if self.points and offset_s - self.points[-1][0] < self._interval_s:
            return
        if len(self.points) >= MAX_POINT_COUNT:
            self.points, self._interval_s = self.points[::2], 2 * self._interval_s
        left, top, right, bottom = (round(float(edge), 4) for edge in track.box)
        self.points.append((round(offset_s, 2), left, top, right, bottom))


class EventObjects:
    def __init__(self) -> None:
        self._histories: dict[int, _TrackHistory] = {}

    def add_frame(
        self, offset_s: float, tracks: tuple[Track, ...], involved: tuple[Track, ...]
    ) -> None:
        """A track that was `involved` once is followed for as long as it is in `tracks`."""
        for track in involved:
            if track.track_id not in self._histories and len(self._histories) < MAX_TRACK_COUNT:
                self._histories[track.track_id] = _TrackHistory(track)
            if history := self._histories.get(track.track_id):
                history.frame_count += 1
        for track in (*tracks, *involved):  # a fallen person is only in `involved`
            if history := self._histories.get(track.track_id):
                history.add_position(track, offset_s)

    def annotate_record(self, record: EventRecord) -> EventRecord:
        """Returns `record` with its objects, most involved first."""
        if not self._histories:
            return record
        histories = sorted(self._histories.values(), key=lambda history: -history.frame_count)
        min_frame_count = MIN_RELATIVE_FRAME_COUNT * histories[0].frame_count
        histories = [history for history in histories if history.frame_count >= min_frame_count]
        tracks = tuple(
            TrackRecord(history.latest.track_id, history.latest.object_class, tuple(history.points))
            for history in histories
        )
        objects = tuple(dict.fromkeys(track.object_class for track in tracks))
        reason = record.reason
        if record.label == "unusual_object":  # its reason names only one of them
            nouns = [OBJECT_NOUNS[name] for name in objects if name not in ("person", "other")]
            reason += "".join(f"; also {noun}" for noun in nouns if not reason.startswith(noun))
        return replace(record, reason=reason, objects=objects, tracks=tracks)
