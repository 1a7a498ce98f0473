"""A `gst-launch-1.0` child that turns Annex B video into raw images.

It is fed from our own connection, so it never sees a camera's address or password.
"""

import fcntl
import os
import queue
import subprocess
import threading
from collections import deque
from contextlib import suppress

import av
import numpy as np

from shiftwatch.core.arrays import UInt8Array

PARSERS = {"h264": "h264parse", "hevc": "h265parse"}
_MAX_BUFFERED_IMAGES = 6


class GStreamerProcess:
    """No method blocks. The caller bounds how many packets it writes without output."""

    def __init__(self, codec: str, elements: str, width: int, height: int) -> None:
        # GStreamer pads rows to four bytes. These sizes leave no plane with any padding.
        self._width, self._height = -(-width // 8) * 8, -(-height // 2) * 2
        self._packets: queue.SimpleQueue[bytes] = queue.SimpleQueue()
        self._images: deque[UInt8Array] = deque()
        self._free_slots = threading.Semaphore(_MAX_BUFFERED_IMAGES)
        self._stderr_lines: deque[str] = deque(maxlen=8)
        self._is_closed = False
        # NVIDIA's decoder prints to standard output, so images get a pipe of their own.
        read_descriptor, write_descriptor = os.pipe()
        with suppress(OSError):  # the default of 64 kB means fifty wake-ups for a 1080p image
            fcntl.fcntl(read_descriptor, fcntl.F_SETPIPE_SZ, 1 << 20)
        pipeline = (
            f"fdsrc fd=0 blocksize=65536 ! {PARSERS[codec]} ! {elements} ! "
            f"video/x-raw,format=I420,width={self._width},height={self._height} ! "
            f"fdsink fd={write_descriptor} sync=false"
        )
        try:
            self._process = subprocess.Popen(
                ["gst-launch-1.0", "--quiet", "--no-fault", *pipeline.split()],
                stdin=subprocess.PIPE,
                stdout=subprocess.DEVNULL,
                stderr=subprocess.PIPE,
                pass_fds=[write_descriptor],
                start_new_session=True,  # not signalled by Ctrl-C; it exits at the end of its input
            )
        except OSError:
            os.close(read_descriptor)
            raise
        finally:
            os.close(write_descriptor)
        self._stderr_thread = threading.Thread(target=self._read_stderr, daemon=True)
        self._stderr_thread.start()
        threading.Thread(target=self._write_stdin, daemon=True).start()
        threading.Thread(target=self._read_output, args=(read_descriptor,), daemon=True).start()

    def write_packet(self, data: bytes) -> None:
        self._packets.put(data)

    def read_images(self) -> list[av.VideoFrame]:
        """Returns the images that are ready, in presentation order."""
        images = []
        for _ in range(len(self._images)):
            images.append(av.VideoFrame.from_numpy_buffer(self._images.popleft(), "yuv420p"))
            self._free_slots.release()
        return images

    def get_exit_reason(self) -> str | None:
        """Returns None while the process is running."""
        if (status := self._process.poll()) is None:
            return None
        self._stderr_thread.join(0.2)
        errors = (
            line for line in list(self._stderr_lines) if line.startswith(("ERROR", "WARNING"))
        )
        return next(errors, f"GStreamer ended with status {status}")

    def close(self) -> None:
        self._is_closed = True
        self._process.kill()
        self._packets.put(b"")
        self._free_slots.release()
        with suppress(subprocess.TimeoutExpired):
            self._process.wait(1)

    def _write_stdin(self) -> None:
        assert self._process.stdin
        with suppress(BrokenPipeError), self._process.stdin as pipe:
            while data := self._packets.get():
                pipe.write(data)
                pipe.flush()

    def _read_output(self, descriptor: int) -> None:
        with os.fdopen(descriptor, "rb") as pipe:
            while self._free_slots.acquire() and not self._is_closed:
                planes = np.empty((self._height * 3 // 2, self._width), np.uint8)
                if pipe.readinto(planes.data) < planes.size:
                    return
                self._images.append(planes)

    def _read_stderr(self) -> None:
        assert self._process.stderr
        with self._process.stderr as pipe:
            for line in pipe:
                self._stderr_lines.append(line.decode(errors="replace").strip()[:200])
