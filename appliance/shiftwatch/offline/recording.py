"""Records a live camera with the event clip writer, so the same privacy masks apply."""

import time
from collections.abc import Callable
from datetime import UTC, datetime
from pathlib import Path

from shiftwatch.core.clock import Clock
from shiftwatch.events.clips import PRE_ROLL_S, ClipWriter
from shiftwatch.events.frame_renderer import FrameRenderer
from shiftwatch.video.packet_buffer import PacketBuffer
from shiftwatch.video.reader import CameraReader

FILE_DURATION_S = 300.0
POLL_INTERVAL_S = 0.2
_CLOCK = Clock()


def _record_file(
    reader: CameraReader,
    packet_buffer: PacketBuffer,
    renderer: FrameRenderer,
    path: Path,
    end_s: float,
) -> None:
    def append_fragment(fragment: bytes) -> None:
        with path.open("ab") as file:
            file.write(fragment)

    now_s = _CLOCK.get_uptime_s()
    file_end_s = min(now_s + FILE_DURATION_S, end_s)
    clip_writer = ClipWriter(packet_buffer, now_s + PRE_ROLL_S, renderer, append_fragment)
    try:
        while (
            reader.packet_buffer is packet_buffer
            and _CLOCK.get_uptime_s() < file_end_s
            and not clip_writer.is_finished
        ):
            clip_writer.write_packets()
            time.sleep(POLL_INTERVAL_S)
    finally:
        clip_writer.write_packets(last=True)


def record_camera(
    reader: CameraReader,
    renderer: FrameRenderer,
    output_directory: Path,
    duration_s: float,
    on_file_saved: Callable[[Path], None],
) -> None:
    """Record for `duration_s`, calling `on_file_saved` per file. Reconnecting starts a file."""
    end_s = None
    while end_s is None or _CLOCK.get_uptime_s() < end_s:
        if reader.error and not reader.connection_count:
            raise reader.error
        if packet_buffer := reader.packet_buffer:
            end_s = end_s or _CLOCK.get_uptime_s() + duration_s
            path = output_directory / f"{datetime.now(UTC):%Y-%m-%dT%H%M%S.%f}Z.mp4"
            try:
                _record_file(reader, packet_buffer, renderer, path, end_s)
            finally:
                if path.exists():
                    on_file_saved(path)
        time.sleep(POLL_INTERVAL_S)
