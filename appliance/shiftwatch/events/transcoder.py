"""Re-encodes a stream with its privacy masks, once for all the clips that overlap."""

import io
import math
from contextlib import suppress
from fractions import Fraction
from typing import cast

import av
import cv2
from av.video.stream import VideoStream

from shiftwatch.core.arrays import UInt8Array
from shiftwatch.events.frame_renderer import MAX_SIDE, FrameRenderer
from shiftwatch.events.remuxing import TIME_BASE, open_decoder
from shiftwatch.video.decoder import Packet
from shiftwatch.video.packet_buffer import PacketBuffer
from shiftwatch.video.packet_store import BufferedPacket, PacketStore
from shiftwatch.video.sampling import RATE_HZ, Scaler

MAX_BATCH_PACKETS = 25
"""Catches up with the pre-roll without stalling the analysis."""
_BT601_COLORSPACE = 6
_ENCODER_OPTIONS = {"preset": "ultrafast", "tune": "zerolatency", "crf": "25", "g": "20"}


class Transcoder(PacketStore):
    """Holds H.264 packets of the masked, displayed images from `start_s` on, at RATE_HZ."""

    def __init__(
        self,
        source: PacketBuffer,
        stream: VideoStream,
        keyframe: BufferedPacket,
        renderer: FrameRenderer,
        start_s: float,
    ) -> None:
        """`stream` describes `source` at `keyframe`, where decoding starts."""
        super().__init__(source.retention_s)
        self.clip_count = 0
        """How many unfinished clips read from it."""
        self._source, self._renderer, self._start_s = source, renderer, start_s
        self._decoder, self._scaler = open_decoder(stream), Scaler()
        self._geometry, self._next_index = source.geometry, keyframe.index
        self._encoder: av.VideoCodecContext | None = None
        self._arrival_s = self._next_pts = -math.inf

    def can_share(self, source: PacketBuffer, renderer: FrameRenderer, start_s: float) -> bool:
        is_same_stream = source is self._source and renderer is self._renderer
        return is_same_stream and self.clip_count > 0 and start_s >= self._start_s

    def transcode_batch(self, until_s: float) -> bool:
        """Returns whether more packets may be available."""
        packets = self._source.read_packets(self._next_index, MAX_BATCH_PACKETS)
        for buffered in packets:
            if buffered.arrival_s > until_s:
                return False
            self._next_index, self._arrival_s = buffered.index + 1, buffered.arrival_s
            packet = av.Packet(buffered.data)
            packet.pts = round(buffered.pts_s / TIME_BASE)
            with suppress(av.InvalidDataError):
                self._transcode_packet(packet)
        return bool(packets)

    def drain_decoder(self) -> None:
        """Adds the images that the decoder holds for reordering. Nothing may follow."""
        self._transcode_packet(None)

    def probe_stream(self, keyframe: BufferedPacket) -> VideoStream:
        return av.open(io.BytesIO(keyframe.data), "r", "h264").streams.video[0]

    def _transcode_packet(self, packet: Packet | None) -> None:
        for image in self._decoder.decode(packet):
            if image.key_frame or not self._encoder:
                self._geometry = self._geometry.merge_keyframe(image, self._decoder)
            if self._arrival_s >= self._start_s:
                self._encode_image(image)

    def _encode_image(self, image: av.VideoFrame) -> None:
        if image.pts is None or image.pts < self._next_pts:
            return
        self._next_pts = image.pts + 0.75 / RATE_HZ / TIME_BASE
        displayed = self._scaler.apply_geometry(image, self._geometry, MAX_SIDE)
        encoder = self._encoder = self._encoder or _open_encoder(displayed)
        pixels = self._renderer.render_pixels(displayed, (encoder.width, encoder.height))
        planes = cv2.cvtColor(pixels, cv2.COLOR_BGR2YUV_I420)  # twice as fast as FFmpeg
        masked = av.VideoFrame.from_numpy_buffer(cast(UInt8Array, planes), "yuv420p")
        masked.pts, masked.time_base = image.pts, TIME_BASE
        time_s = float(image.pts * TIME_BASE)
        for packet in encoder.encode(masked):  # zerolatency returns each frame's packet at once
            self.store_packet(bytes(packet), packet.is_keyframe, self._arrival_s, time_s, time_s)


def _open_encoder(image: av.VideoFrame) -> av.VideoCodecContext:
    encoder = av.CodecContext.create("h264", "w")
    encoder.width, encoder.height = (side + side % 2 for side in (image.width, image.height))
    encoder.pix_fmt, encoder.options = "yuv420p", {**_ENCODER_OPTIONS}
    encoder.colorspace = _BT601_COLORSPACE  # browsers would assume BT.709 for HD
    encoder.time_base, encoder.framerate, encoder.thread_count = TIME_BASE, Fraction(RATE_HZ), 1
    return encoder
