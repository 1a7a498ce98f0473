"""One camera's connections: the analysed stream, and the optional stream for clips."""

from shiftwatch.config.cameras import CameraConfig
from shiftwatch.core.clock import Clock
from shiftwatch.video.hardware_decoder import open_decoder
from shiftwatch.video.packet_buffer import PacketBuffer
from shiftwatch.video.reader import CameraReader
from shiftwatch.worker.frame_queue import FrameQueue


class CameraSource:
    def __init__(self, name: str, config: CameraConfig, clock: Clock, start_delay_s: float) -> None:
        self.frames = FrameQueue()
        self._name, self._config, self._clock = name, config, clock
        self.reader = self._start_reader(start_delay_s)
        self._clip_reader = self._start_clip_reader()

    def get_packet_buffer(self) -> PacketBuffer | None:
        clip_buffer = self._clip_reader and self._clip_reader.packet_buffer
        return clip_buffer or self.reader.packet_buffer or self.reader.ended_packet_buffer

    def apply_config(self, config: CameraConfig) -> bool:
        """Reconnects the streams whose URL changed. Returns whether the analysed one did."""
        previous, self._config = self._config, config
        if config.parsed_clip_url != previous.parsed_clip_url:
            if self._clip_reader:
                self._clip_reader.stop()
            self._clip_reader = self._start_clip_reader()
        if config.parsed_url == previous.parsed_url:
            return False
        self.reader.stop()
        # A new queue keeps the old stream's last frames from being rendered with the new masks.
        dropped_count, self.frames = self.frames.dropped_count, FrameQueue()
        self.frames.dropped_count = dropped_count
        self.reader = self._start_reader(0)
        return True

    def stop(self) -> None:
        self.reader.stop()
        if self._clip_reader:
            self._clip_reader.stop()
        self.frames.interrupt()

    def _start_reader(self, delay_s: float) -> CameraReader:
        url, queue = self._config.parsed_url, self.frames
        return CameraReader(self._name, url, self._clock, queue.put, open_decoder, delay_s, queue)

    def _start_clip_reader(self) -> CameraReader | None:
        url = self._config.parsed_clip_url
        return CameraReader(f"{self._name} (clips)", url, self._clock) if url else None
