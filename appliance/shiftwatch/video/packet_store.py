"""Recent compressed packets, in whole groups of pictures, within a time and a size limit."""

import threading
from collections import deque
from dataclasses import dataclass
from itertools import islice

MAX_BUFFER_BYTES = 24_000_000


@dataclass(frozen=True, slots=True)
class BufferedPacket:
    index: int
    data: bytes
    is_keyframe: bool
    arrival_s: float
    """On the same clock as `Frame.arrival_s`."""
    dts_s: float
    pts_s: float


class PacketStore:
    def __init__(self, retention_s: float) -> None:
        self.retention_s = retention_s
        self._lock = threading.Lock()
        self._gops: deque[list[BufferedPacket]] = deque()
        """Groups of pictures: each runs from a keyframe to the next."""
        self._packet_count = self._size_bytes = 0

    def store_packet(
        self, data: bytes, is_keyframe: bool, arrival_s: float, dts_s: float, pts_s: float
    ) -> None:
        buffered = BufferedPacket(self._packet_count, data, is_keyframe, arrival_s, dts_s, pts_s)
        with self._lock:
            self._packet_count += 1
            if buffered.is_keyframe:
                self._gops.append([])
            if self._gops:
                self._gops[-1].append(buffered)
                self._size_bytes += len(buffered.data)
            while self._size_bytes > MAX_BUFFER_BYTES or (
                len(self._gops) > 1 and self._gops[1][0].arrival_s < arrival_s - self.retention_s
            ):
                self._size_bytes -= sum(len(buffered.data) for buffered in self._gops.popleft())

    def find_keyframe_before(self, arrival_s: float) -> BufferedPacket | None:
        """Returns the last keyframe at or before `arrival_s`, else the first one after it."""
        with self._lock:
            keyframes = [gop[0] for gop in self._gops]
        earlier = [buffered for buffered in keyframes if buffered.arrival_s <= arrival_s]
        return earlier[-1] if earlier else next(iter(keyframes), None)

    def read_packets(self, start_index: int, max_count: int) -> list[BufferedPacket]:
        """Returns packets from `start_index` on or, if that was evicted, from the next keyframe."""
        with self._lock:
            packets = (
                buffered
                for gop in self._gops
                for buffered in gop[max(start_index - gop[0].index, 0) :]
            )
            return list(islice(packets, max_count))
