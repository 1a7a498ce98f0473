"""The in-memory buffer of recent compressed packets, from which clips are written."""

import io
from contextlib import suppress

import av
from av.video.stream import VideoStream

from shiftwatch.video.decoder import Packet
from shiftwatch.video.geometry import Geometry
from shiftwatch.video.packet_store import BufferedPacket, PacketStore
from shiftwatch.video.timestamps import TimestampNormalizer

# Covers the pre-roll, the cues' delay on a slow camera, and tamper confirmation.
LIVE_RETENTION_S = 15.0
# A file is also read about 30 frames ahead of its results, which is 30 s at 1 fps.
FILE_RETENTION_S = 55.0
_RAW_FORMATS = {"h264": "h264", "hevc": "hevc", "mjpeg": "mjpeg", "mpeg4": "m4v", "png": "png_pipe"}


class PacketBuffer(PacketStore):
    """One stream's recent packets. A reader thread adds while a clip reads."""

    def __init__(self, stream: VideoStream, is_live: bool, has_timestamps: bool = True) -> None:
        super().__init__(LIVE_RETENTION_S if is_live else FILE_RETENTION_S)
        # A live stream is freed when its connection closes, so no reference to it may be kept.
        self._file_stream = None if is_live else stream
        self._raw_format = _RAW_FORMATS.get(stream.codec_context.name)
        self._extradata = stream.codec_context.extradata or b""
        self.geometry = Geometry.read_container(stream, is_live)
        """Updated from the decoder, since a rotation may be declared in the first frame only."""
        self._annex_b_filter = None
        # RTMP and MP4 prefix NAL units with lengths, which `probe_stream` cannot parse.
        if is_live and self._raw_format in ("h264", "hevc") and self._extradata[:1] == b"\x01":
            name = f"{self._raw_format}_mp4toannexb"
            self._annex_b_filter = av.BitStreamFilterContext(name, stream)
        self._has_timestamps = has_timestamps
        self._timestamps = TimestampNormalizer(max_step_s=10)
        self._dts_s: float | None = None

    def _compute_timestamps(self, packet: Packet, arrival_s: float) -> tuple[float, float]:
        """Returns the DTS, and the PTS minus the DTS."""
        if not self._has_timestamps or packet.pts is None or not packet.time_base:
            return arrival_s, 0.0
        pts_s = float(packet.pts * packet.time_base)
        if packet.dts is not None:
            self._dts_s = float(packet.dts * packet.time_base)
        else:  # with B-frames, the first packets come without one
            self._dts_s = pts_s - 0.25 if self._dts_s is None else self._dts_s + 0.001
        return self._dts_s, min(max(pts_s - self._dts_s, 0.0), 2.0)

    def _convert_payload(self, data: bytes) -> bytes:
        if self._annex_b_filter:
            with suppress(av.FFmpegError):  # the decoder counts a damaged packet
                return b"".join(map(bytes, self._annex_b_filter.filter(av.Packet(data))))
        return data

    def add_packet(self, packet: Packet, arrival_s: float) -> None:
        if not packet.size:
            return
        raw_dts_s, pts_offset_s = self._compute_timestamps(packet, arrival_s)
        dts_s = self._timestamps.normalize_timestamp(raw_dts_s)
        data = self._convert_payload(bytes(packet))
        self.store_packet(data, packet.is_keyframe, arrival_s, dts_s, dts_s + pts_offset_s)

    def probe_stream(self, keyframe: BufferedPacket) -> VideoStream | None:
        """Returns a stream with the codec and size in effect at `keyframe`, or None."""
        if self._file_stream or not self._raw_format:
            return self._file_stream
        # A camera may have changed size since it sent its extradata, so the parameter
        # sets in the keyframe are tried first.
        for data in (keyframe.data, self._extradata + keyframe.data):
            try:
                stream = av.open(io.BytesIO(data), "r", self._raw_format).streams.video[0]
            except av.FFmpegError:
                continue
            if stream.codec_context.width:
                return stream
        return None
