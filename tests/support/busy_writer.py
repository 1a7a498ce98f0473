"""Writes events until it is killed: python -m support.busy_writer DIRECTORY VIDEO

It forks a writer for each line on standard input, so the imports run only once.
"""

import logging
import os
import sys
from pathlib import Path

from shiftwatch.config.schema import Config
from shiftwatch.core.clock import Clock
from shiftwatch.core.commands import (
    SaveEvent,
)
from shiftwatch.cues.interface import Reason
from shiftwatch.cues.triggers import Explanation, Trigger
from shiftwatch.events.frame_renderer import FrameRenderer
from shiftwatch.events.recorder import EventRecorder
from shiftwatch.features.grid import FULL_FRAME
from shiftwatch.scoring.results import FrameResult
from shiftwatch.store.writer import StoreWriter
from shiftwatch.video.files import VideoFile
from shiftwatch.video.packet_buffer import PacketBuffer


class PrintingWriter(StoreWriter):
    """Prints each frame once it is committed, as the log does for each event."""

    def submit_commands(self, command):
        super().submit_commands(command)
        if not isinstance(command, SaveEvent):
            return
        event, frames = command.event, command.frames
        if frames:
            self.submit_operation(
                lambda _: os.write(1, f"frame {event.id} {frames[-1].number}\n".encode())
            )


def write_events(data_directory, video_path):
    writer = PrintingWriter(data_directory, Config(), Clock())
    writer.start()
    explanation = Explanation(Reason("fast", "why"), FULL_FRAME)
    while True:
        with VideoFile(video_path) as video:
            packet_buffer = PacketBuffer(video.stream, is_live=False)
            recorder = EventRecorder(
                "cam", writer, FrameRenderer(()), lambda packet_buffer=packet_buffer: packet_buffer
            )
            for frame in video.read_frames(packet_buffer):
                triggers = (Trigger("anomaly", "anomaly", explanation),) * (frame.index % 30 < 25)
                recorder.record_result(
                    FrameResult(frame, 2, {"predictor": 2}, 1, 0, 0, 1, triggers)
                )
                if frame.index % 10 == 0:
                    writer.wait_until_flushed(10)
            recorder.close()


if __name__ == "__main__":
    logging.basicConfig(stream=sys.stdout, format="%(message)s")
    logging.getLogger("shiftwatch").setLevel(logging.INFO)
    for _ in sys.stdin:
        if not (child := os.fork()):
            os.write(1, f"pid {os.getpid()}\n".encode())
            write_events(*map(Path, sys.argv[1:]))
        _, status = os.waitpid(child, 0)
        os.write(1, f"ended {status}\n".encode())
