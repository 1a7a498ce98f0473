"""Reads one live camera on its own thread, and reconnects after any failure."""

import logging
import threading
import time
from collections import deque
from collections.abc import Callable
from contextlib import closing
from itertools import pairwise

from av.video.stream import VideoStream

from shiftwatch.config.camera_url import CameraUrl
from shiftwatch.core.clock import Clock
from shiftwatch.core.errors import UserError
from shiftwatch.core.retry import Backoff
from shiftwatch.video.backlog import FrameConsumer, schedule_packets
from shiftwatch.video.connection import CameraConnection, CameraError, CameraLoginError
from shiftwatch.video.decoder import Decoder
from shiftwatch.video.freeze import FreezeDetector
from shiftwatch.video.motion_clock import MAX_FRAME_INTERVAL_S
from shiftwatch.video.packet_buffer import PacketBuffer
from shiftwatch.video.sampling import Frame
from shiftwatch.video.timestamps import LiveTimestampNormalizer, TimestampNormalizer

log = logging.getLogger(__name__)

MIN_RETRY_DELAY_S, MAX_RETRY_DELAY_S = 0.5, 4.0
# Many cameras lock an account after a few quick failures.
MAX_LOGIN_RETRY_DELAY_S = 300.0
# If nothing decodes for this long after a keyframe, the codec has probably changed.
DECODE_TIMEOUT_S = 5.0
# Longer than any keyframe interval that cameras offer.
KEYFRAME_TIMEOUT_S = 150.0

DecoderFactory = Callable[[VideoStream, TimestampNormalizer], Decoder]


class CameraReader:
    """Passes each sampled frame to `on_frame`, and None when a connection ends.

    Without `on_frame`, nothing is decoded and only `packet_buffer` is filled.
    """

    def __init__(
        self,
        name: str,
        url: CameraUrl,
        clock: Clock,
        on_frame: Callable[[Frame | None], None] | None = None,
        open_decoder: DecoderFactory = Decoder,
        start_delay_s: float = 0,
        consumer: FrameConsumer | None = None,
    ) -> None:
        """`consumer` paces the decoding, and counts the frames that are dropped."""
        self._consumer = consumer
        self.packet_buffer: PacketBuffer | None = None
        self.ended_packet_buffer: PacketBuffer | None = None
        """The last connection's. The results of its last second follow its end."""
        self.error: CameraError | None = None
        self.is_streaming = False
        self.last_video_s: float | None = None
        """When video last arrived, on the boot clock."""
        self.is_too_slow = False
        """Whether the latest frames were too far apart for optical flow."""
        self.connection_count = self.damaged_count = 0
        self.timestamps = LiveTimestampNormalizer()
        self._name, self._url, self._clock = name, url, clock
        self._on_frame, self._open_decoder = on_frame, open_decoder
        self._freeze_detector = FreezeDetector()
        self._frame_times_s: deque[float] = deque(maxlen=4)
        self._has_logged_rotation = False
        self._stop_event = threading.Event()
        # The thread is never joined, because a silent camera blocks it for a whole timeout.
        threading.Thread(
            target=self._run_with_retries, args=[start_delay_s], name=f"read {name}", daemon=True
        ).start()

    def stop(self) -> None:
        self._stop_event.set()

    def _run_with_retries(self, start_delay_s: float) -> None:
        self._stop_event.wait(start_delay_s)
        backoff = Backoff(MIN_RETRY_DELAY_S, MAX_RETRY_DELAY_S)
        while not self._stop_event.is_set():
            started_s = time.monotonic()
            try:
                self._read_stream()
                return
            except CameraError as error:
                failure = error
            except UserError as error:
                failure = CameraError(str(error))
            except Exception:  # an unexpected stream must not stop this camera permanently
                log.exception("%s: reading failed", self._name)
                failure = CameraError("reading failed; the log has the details")
            if self.is_streaming:
                backoff.reset()
            if str(failure) != str(self.error) and not self._stop_event.is_set():
                log.warning("%s: %s (%s). Trying again", self._name, failure, self._url)
            self.error, self.is_streaming = failure.with_traceback(None), False
            self.ended_packet_buffer = self.packet_buffer or self.ended_packet_buffer
            self.packet_buffer = None
            if self._on_frame:
                self._on_frame(None)
            is_refused = isinstance(failure, CameraLoginError)
            backoff.max_delay_s = MAX_LOGIN_RETRY_DELAY_S if is_refused else MAX_RETRY_DELAY_S
            elapsed_s = time.monotonic() - started_s
            self._stop_event.wait(max(backoff.next_delay_s() - elapsed_s, 0.1))

    def _read_stream(self) -> None:
        with CameraConnection(self._url) as connection:
            self.connection_count += 1
            self.packet_buffer = PacketBuffer(
                connection.stream, is_live=True, has_timestamps=connection.has_timestamps
            )
            self.ended_packet_buffer = None
            if self._on_frame:
                self.timestamps.mark_reconnection()
                with closing(self._open_decoder(connection.stream, self.timestamps)) as decoder:
                    self._decode_stream(connection, self.packet_buffer, decoder, self._on_frame)
                return
            for packet in connection.read_packets():
                if self._stop_event.is_set():
                    return
                self._mark_streaming()
                self.packet_buffer.add_packet(packet, self._clock.get_uptime_s())

    def _decode_stream(
        self,
        connection: CameraConnection,
        packet_buffer: PacketBuffer,
        decoder: Decoder,
        on_frame: Callable[[Frame], None],
    ) -> None:
        previous_damaged_count = self.damaged_count
        deadline_s = self._clock.get_uptime_s() + KEYFRAME_TIMEOUT_S
        consumer, packets = self._consumer, connection.read_packets()
        scheduled = schedule_packets(packets, self._clock, consumer, decoder.is_synchronous)
        for packet, arrival_s, is_dropped in scheduled:
            if self._stop_event.is_set():
                return
            self.timestamps.arrival_s = arrival_s
            packet_buffer.add_packet(packet, arrival_s)
            if packet.is_keyframe:
                self._freeze_detector.count_keyframe()
                deadline_s = min(deadline_s, arrival_s + DECODE_TIMEOUT_S)
            for frame in decoder.decode_packet(packet, arrival_s):
                deadline_s = arrival_s + DECODE_TIMEOUT_S
                if self._freeze_detector.detect_freeze(frame.luma, arrival_s):
                    raise CameraError("the camera's picture is frozen. Restart the camera")
                if not self._freeze_detector.is_frozen:
                    self._mark_streaming()
                    self._inspect_frame(frame)
                    if consumer and is_dropped:
                        consumer.dropped_count += 1
                    else:
                        on_frame(frame)
            packet_buffer.geometry = decoder.geometry
            self.damaged_count = previous_damaged_count + decoder.damaged_count
            if arrival_s > deadline_s:
                raise CameraError("the camera's video cannot be decoded. Set H.264 or H.265")

    def _inspect_frame(self, frame: Frame) -> None:
        times_s = self._frame_times_s
        times_s.append(frame.time_s)
        self.is_too_slow = len(times_s) > 2 and all(
            later_s - earlier_s > MAX_FRAME_INTERVAL_S for earlier_s, later_s in pairwise(times_s)
        )
        if not self._has_logged_rotation and frame.image.opaque:
            self._has_logged_rotation = True
            log.warning(
                "%s: the stream is rotated or mirrored for display, which version 0.1.0 ignored. "
                "Privacy masks cover both orientations. Check its ignore masks",
                self._name,
            )

    def _mark_streaming(self) -> None:
        self.last_video_s = self._clock.get_uptime_s()
        if not self.is_streaming:
            log.info("%s: receiving video", self._name)
            self.is_streaming, self.error = True, None
