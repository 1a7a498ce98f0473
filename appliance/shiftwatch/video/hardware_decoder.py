"""Decodes a live camera in a Jetson's hardware where that works, and otherwise in software."""

import heapq
import logging
import re
import time

import av
from av.video.reformatter import ColorRange, Colorspace
from av.video.stream import VideoStream

from shiftwatch.core import board
from shiftwatch.video.decoder import Decoder, Packet
from shiftwatch.video.gstreamer import PARSERS, GStreamerProcess
from shiftwatch.video.sampling import fit_size
from shiftwatch.video.timestamps import TimestampNormalizer

log = logging.getLogger(__name__)

# nvvidconv's default interpolation is nearest neighbour, which aliases when it downscales.
ELEMENTS = "nvv4l2decoder enable-max-performance=1 ! nvvidconv interpolation-method=Smart"
# The hardware scales at no cost, and stored frames are no larger than this.
MAX_SIDE = 1280
# A decoder may buffer 16 frames to reorder them, and the parser holds one more.
MAX_REORDER_PACKETS = 17
MAX_PENDING_PACKETS = 600
START_TIMEOUT_S, OUTPUT_TIMEOUT_S = 20.0, 2.0
_MISSING_PTS = -(2**63)
_SEQUENCE_HEADERS = {
    "h264": re.compile(rb"\0\0\x01[\x27\x47\x67](.+?)\0\0[\0\x01]", re.DOTALL),
    "hevc": re.compile(rb"\0\0\x01\x42(.+?)\0\0[\0\x01]", re.DOTALL),
}


class HardwareDecoder(Decoder):
    """Software decodes until the hardware has caught up with it, and again if that fails.

    No frame is lost while the hardware starts, and software decoding supplies the frame size.
    """

    is_synchronous = False

    def __init__(self, stream: VideoStream, timestamps: TimestampNormalizer) -> None:
        super().__init__(stream, timestamps)
        self.is_hardware_active = False
        self.failure: str | None = None
        self._time_base = stream.time_base
        self._extradata = self._codec.extradata or b""
        self._sequence_header: bytes | None = None
        self._process: GStreamerProcess | None = None
        self._reset_process()

    def _reset_process(self) -> None:
        """Call it at a keyframe."""
        self.close()
        self.is_hardware_active = False
        self._unsent_packets = [self._extradata] if self._extradata else []
        self._pending_pts: list[int] = []
        """A min-heap. Raw images carry no timestamp, but arrive in presentation order."""
        self._software_lead_count = 0
        """How many frames software has decoded that the hardware has not yet."""
        self._overdue_since_s: float | None = None

    def _decode_images(self, packet: Packet) -> list[av.VideoFrame]:
        if self.failure:
            return super()._decode_images(packet)
        data = bytes(packet)
        pattern = _SEQUENCE_HEADERS[self._codec.name]
        if packet.is_keyframe and (match := pattern.search(data, 0, 4096)):
            if self._sequence_header not in (None, match[1]):  # the size may have changed
                self._codec.flush_buffers()
                self._reset_process()
            self._sequence_header = match[1]
        self._unsent_packets.append(data)
        # The first packet of an RTSP stream often has no timestamp.
        heapq.heappush(self._pending_pts, _MISSING_PTS if packet.pts is None else packet.pts)
        images = [] if self.is_hardware_active else super()._decode_images(packet)
        self._software_lead_count += len(images)
        if images and not self._process:
            self._start_process(images[0])
        images += self._exchange_packets(self._process) if self._process else []
        if cause := self._detect_failure():
            self._fall_back_to_software(cause)
        return images

    def _start_process(self, template: av.VideoFrame) -> None:
        try:
            self._process = GStreamerProcess(
                self._codec.name, ELEMENTS, *fit_size(template, MAX_SIDE)
            )
        except OSError as error:
            self._fall_back_to_software(f"gst-launch-1.0: {error.strerror}")

    def _exchange_packets(self, process: GStreamerProcess) -> list[av.VideoFrame]:
        process.write_packet(b"".join(self._unsent_packets))
        self._unsent_packets.clear()
        new_images = []
        for image in process.read_images():
            pts = heapq.heappop(self._pending_pts) if self._pending_pts else _MISSING_PTS
            image.pts = None if pts == _MISSING_PTS else pts
            image.time_base = self._time_base
            # nvvidconv's I420 output is limited-range BT.601, whatever the camera's colorimetry.
            image.color_range, image.colorspace = ColorRange.MPEG, Colorspace.ITU601
            self._overdue_since_s = None
            if self._software_lead_count:
                self._software_lead_count -= 1
                self.is_hardware_active |= len(self._pending_pts) <= MAX_REORDER_PACKETS
            else:
                self.is_hardware_active = True
                new_images.append(image)
        return new_images

    def _detect_failure(self) -> str | None:
        if self._process and (exit_reason := self._process.get_exit_reason()):
            return exit_reason
        if len(self._pending_pts) > MAX_PENDING_PACKETS:
            return "it does not keep up"
        if len(self._pending_pts) > MAX_REORDER_PACKETS:
            self._overdue_since_s = self._overdue_since_s or time.monotonic()
            timeout_s = OUTPUT_TIMEOUT_S if self.is_hardware_active else START_TIMEOUT_S
            if time.monotonic() - self._overdue_since_s > timeout_s:
                return "it gives no pictures"
        return None

    def _fall_back_to_software(self, cause: str) -> None:
        """Software decoding lasts until the camera's next connection."""
        log.warning("hardware decoding failed, so software decodes: %s", cause)
        self.failure = cause
        if self.is_hardware_active:
            self._codec.flush_buffers()
            self._has_keyframe = False  # software must wait for a keyframe
        self._reset_process()

    def close(self) -> None:
        if self._process:
            self._process.close()
            self._process = None


def open_decoder(stream: VideoStream, timestamps: TimestampNormalizer) -> Decoder:
    codec = stream.codec_context
    # RTSP and MPEG-TS carry Annex B. MP4 and FLV, whose parameters start with a 1, do not.
    is_annex_b = not (codec.extradata or b"").startswith(b"\x01")
    if board.is_jetson() and codec.name in PARSERS and is_annex_b:
        return HardwareDecoder(stream, timestamps)
    return Decoder(stream, timestamps)
