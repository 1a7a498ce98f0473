"""Writes an event's clip as fragmented MP4, which plays even if writing stops part way."""

import logging
import math
from collections.abc import Callable
from weakref import WeakSet

import av
from av.video.stream import VideoStream

from shiftwatch.events.frame_renderer import FrameRenderer
from shiftwatch.events.remuxing import RemuxTrack, can_remux
from shiftwatch.events.transcoder import Transcoder
from shiftwatch.video.packet_buffer import PacketBuffer
from shiftwatch.video.packet_store import BufferedPacket, PacketStore

log = logging.getLogger(__name__)

PRE_ROLL_S = 5.0
MAX_CLIP_BYTES, MAX_BATCH_PACKETS = 100_000_000, 10_000
_MUXER_OPTIONS = {
    "movflags": "empty_moov+default_base_moof",
    "frag_duration": "1000000",
    "flush_packets": "1",
}


class _UnseekableBuffer(bytearray):
    """Has no `seek`, so FFmpeg never rewrites bytes that have already been stored."""

    def write(self, data: bytes) -> int:
        self.extend(data)
        return len(data)


class ClipWriter:
    """Reads packets from PRE_ROLL_S before `started_s`, and passes whole fragments on."""

    def __init__(
        self,
        packet_buffer: PacketBuffer,
        started_s: float,
        renderer: FrameRenderer,
        write_fragments: Callable[[bytes], None],
        transcoders: WeakSet[Transcoder] | None = None,
    ) -> None:
        """Clips with the same `transcoders` share the re-encoding of the time that they overlap."""
        self._transcoders = WeakSet[Transcoder]() if transcoders is None else transcoders
        self._transcoder: Transcoder | None = None
        self.is_finished = False
        self.first_frame_s: float | None = None
        """The arrival time of the first frame, once it is known."""
        self._packet_buffer, self._renderer = packet_buffer, renderer
        self._write_fragments = write_fragments
        self._start_s = started_s - PRE_ROLL_S
        self._buffer = _UnseekableBuffer()
        self._output = av.open(self._buffer, "w", "mp4", container_options={**_MUXER_OPTIONS})
        self._track: RemuxTrack | None = None
        self._next_index = self._written_bytes = 0

    def write_packets(self, until_s: float = math.inf, last: bool = False) -> None:
        """Writes one batch of packets up to `until_s`. If `last`, writes all and finishes."""
        if self.is_finished:
            return
        try:
            while self._write_batch(until_s) and last:
                pass
            if last or self._written_bytes > MAX_CLIP_BYTES:
                self.is_finished = True
                if self._transcoder and self._transcoder.clip_count == 1:
                    self._transcoder.drain_decoder()
                    self._copy_packets(self._transcoder, until_s)
                self._output.close()
        except (av.FFmpegError, ValueError) as error:
            log.warning("a clip ends early: %s", getattr(error, "strerror", error))
            self.is_finished = True
        if self.is_finished and self._transcoder:
            self._transcoder.clip_count -= 1
            self._transcoder = None
        # A header without a fragment does not play, so it is held back until the first one.
        if self._buffer and (self._written_bytes or self._buffer.find(b"moof") >= 0):
            self._write_fragments(bytes(self._buffer))
            self._written_bytes += len(self._buffer)
            self._buffer.clear()

    def _write_batch(self, until_s: float) -> bool:
        """Returns whether more packets may be available."""
        if not (self._track or self._transcoder or self._select_source()):
            return False
        if not self._transcoder:
            return self._copy_packets(self._packet_buffer, until_s)
        has_more = self._transcoder.transcode_batch(until_s)
        return self._copy_packets(self._transcoder, until_s) or has_more

    def _select_source(self) -> bool:
        """Opens the track or a transcoder. Returns False while there is no keyframe."""
        packet_buffer, renderer, start_s = self._packet_buffer, self._renderer, self._start_s
        transcoder = next(
            (
                item
                for item in self._transcoders
                if item.can_share(packet_buffer, renderer, start_s)
            ),
            None,
        )
        if not transcoder:
            keyframe = packet_buffer.find_keyframe_before(start_s)
            stream = keyframe and packet_buffer.probe_stream(keyframe)
            if not keyframe or not stream:
                return False
            if not renderer.privacy_masks and can_remux(stream, keyframe, packet_buffer.geometry):
                self._open_track(stream, keyframe)
                return True
            transcoder = Transcoder(packet_buffer, stream, keyframe, renderer, start_s)
            self._transcoders.add(transcoder)
        transcoder.clip_count += 1
        self._transcoder = transcoder
        return True

    def _open_track(self, stream: VideoStream, keyframe: BufferedPacket) -> None:
        self._track = RemuxTrack(self._output, stream)
        self._next_index, self.first_frame_s = keyframe.index, keyframe.arrival_s

    def _copy_packets(self, source: PacketStore, until_s: float) -> bool:
        """Returns whether more packets may be available."""
        transcoder = None if self._track else self._transcoder
        if transcoder and (keyframe := transcoder.find_keyframe_before(self._start_s)):
            self._open_track(transcoder.probe_stream(keyframe), keyframe)
        if not self._track:
            return False
        packets = source.read_packets(self._next_index, MAX_BATCH_PACKETS)
        for packet in packets:
            if packet.arrival_s > until_s:
                return False
            self._track.write_packet(packet)
            self._next_index = packet.index + 1
        return bool(packets)
