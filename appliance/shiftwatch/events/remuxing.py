"""Copies compressed packets into a clip's video track."""

from contextlib import suppress
from fractions import Fraction
from typing import cast

import av
from av.container import OutputContainer
from av.video.stream import VideoStream

from shiftwatch.video.geometry import UPRIGHT, Geometry
from shiftwatch.video.packet_store import BufferedPacket

REMUXABLE_CODECS = frozenset({"h264", "hevc", "mjpeg", "mpeg4", "vp9", "av1"})
TIME_BASE = Fraction(1, 90_000)


def open_decoder(source: VideoStream) -> av.VideoCodecContext:
    decoder = cast(av.VideoCodecContext, av.CodecContext.create(source.cctx.name, "r"))
    decoder.extradata, decoder.thread_count = source.cctx.extradata, 1
    decoder.width, decoder.height = source.cctx.width, source.cctx.height
    return decoder


def can_remux(source: VideoStream, keyframe: BufferedPacket, geometry: Geometry) -> bool:
    """Players differ in which rotations and pixel shapes they apply, so those are transcoded.

    The slightly oblong pixels of PAL and NTSC are remuxed.
    """
    if source.cctx.name not in REMUXABLE_CODECS:
        return False
    decoder = open_decoder(source)
    with suppress(av.FFmpegError):
        for image in decoder.decode(av.Packet(keyframe.data)) + decoder.decode(None):
            geometry = geometry.merge_keyframe(image, decoder)
    return geometry.orientation == UPRIGHT and 0.85 < (geometry.pixel_aspect_ratio or 1) < 1.15


class RemuxTrack:
    """Copies the camera's packets unchanged."""

    def __init__(self, output: OutputContainer, source: VideoStream) -> None:
        self._output = output
        self._stream = output.add_stream_from_template(source, opaque=True)
        self._stream.time_base = TIME_BASE
        if source.cctx.name == "hevc":
            self._stream.cctx.codec_tag = "hvc1"  # Apple's players refuse hev1
        self._origin_s: float | None = None
        self._last_dts = -1

    def write_packet(self, buffered: BufferedPacket) -> None:
        if self._origin_s is None:
            self._origin_s = buffered.dts_s
        dts = max(round((buffered.dts_s - self._origin_s) / TIME_BASE), self._last_dts + 1)
        packet = av.Packet(buffered.data)
        packet.stream, packet.time_base = self._stream, TIME_BASE
        packet.is_keyframe = buffered.is_keyframe
        packet.dts = self._last_dts = dts
        packet.pts = max(round((buffered.pts_s - self._origin_s) / TIME_BASE), dts)
        self._output.mux(packet)
