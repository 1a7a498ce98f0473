"""Decodes one stream's packets into sampled frames."""

import math
from typing import Any

import av
from av.video.stream import VideoStream

from shiftwatch.core.errors import UserError
from shiftwatch.video.geometry import Geometry
from shiftwatch.video.motion_clock import MotionClock
from shiftwatch.video.sampling import Frame, FrameSampler
from shiftwatch.video.timestamps import LiveTimestampNormalizer, TimestampNormalizer

type Packet = av.Packet[Any]

MAX_PIXELS = 8192 * 4352
# Decoding errors propagate until the next keyframe, which may be minutes away. After this time
# the artefacts are static, so frames are analysed again.
ERROR_PROPAGATION_S = 2.0
# FFmpeg gives these formats a constant default frame rate, so live frames use arrival times.
UNTIMED_FORMATS = frozenset({"mpjpeg", "mjpeg", "jpeg_pipe", "h264", "hevc"})
IMAGE_FORMATS = frozenset({"image2", "jpeg_pipe", "png_pipe", "mjpeg", "mpjpeg"})
"""The formats that FFmpeg may detect for a URL that returns one image."""


class Decoder:
    """Software decoding. Damaged frames are counted and never analysed."""

    is_synchronous = True
    """Whether a packet's image is decoded by the time that `decode_packet` returns."""

    def __init__(self, stream: VideoStream, timestamps: TimestampNormalizer) -> None:
        self.damaged_count = 0
        self.time_s = 0.0
        """The time of the latest decoded frame, sampled or not."""
        self._codec = stream.codec_context
        self._timestamps = timestamps
        is_live = isinstance(timestamps, LiveTimestampNormalizer)
        untimed_formats = UNTIMED_FORMATS | IMAGE_FORMATS if is_live else UNTIMED_FORMATS
        self._has_timestamps = stream.container.format.name not in untimed_formats
        self.geometry = Geometry.read_container(stream, is_live)
        self._motion_clock = MotionClock(self._has_timestamps or not is_live)
        self._sampler = FrameSampler()
        self._has_keyframe = self._has_geometry = False
        self._corrupt_until_s = -math.inf
        width, height = self._codec.width, self._codec.height
        if width * height > MAX_PIXELS:
            raise UserError(
                f"its {width}x{height} picture is over the limit of 8192x4352; use a smaller stream"
            )
        # Frame threads would add a frame of delay each, and cameras already run in parallel.
        self._codec.thread_count = 1
        self._codec.options = {"max_pixels": str(MAX_PIXELS)}

    def _decode_images(self, packet: Packet) -> list[av.VideoFrame]:
        images = self._codec.decode(packet)
        for image in images:
            if image.key_frame or not self._has_geometry:
                self.geometry = self.geometry.merge_keyframe(image, self._codec)
                self._sampler.geometry, self._has_geometry = self.geometry, True
        return images

    def decode_packet(self, packet: Packet, arrival_s: float | None = None) -> list[Frame]:
        """`arrival_s` is on the boot clock, and is left out for a file."""
        self._has_keyframe |= packet.is_keyframe
        if not self._has_keyframe:  # H.265 would output grey frames until the first keyframe
            return []
        try:
            images = self._decode_images(packet)
        except av.FFmpegError:
            self._mark_damaged()
            return []
        frames = []
        for image in images:
            timestamp_s = image.time if self._has_timestamps else arrival_s
            self.time_s = self._timestamps.normalize_timestamp(timestamp_s)
            frame = self._sample_image(image, arrival_s or self.time_s)
            if image.is_corrupt:
                self._mark_damaged()
            elif image.key_frame:
                self._corrupt_until_s = -math.inf
            if frame and self.time_s > self._corrupt_until_s:
                frames.append(frame)
        return frames

    def _sample_image(self, image: av.VideoFrame, arrival_s: float) -> Frame | None:
        clock = self._motion_clock
        if self._timestamps.has_jumped:
            clock.mark_discontinuity()
        if clock.add_frame(image, self.time_s):
            return self._sampler.sample_frame(image, self.time_s, arrival_s, clock.offset_s)
        self._sampler.skip_frame()
        return None

    def _mark_damaged(self) -> None:
        self.damaged_count += 1
        self._corrupt_until_s = self.time_s + ERROR_PROPAGATION_S

    def close(self) -> None:
        """Releases resources outside this process. Software decoding has none."""
