"""Decides when a live camera's packets are decoded.

Packets wait while analysis is behind, because they are a hundredth of the size of images. They
also wait while nothing moves, because most of a lone frame's cost is then that of cold caches.
"""

import math
from collections import deque
from collections.abc import Iterable, Iterator
from typing import NamedTuple, Protocol

from shiftwatch.core.clock import Clock
from shiftwatch.video.connection import CameraError
from shiftwatch.video.decoder import Packet

MAX_BACKLOG_S, MAX_BACKLOG_PACKETS = 1.8, 250
"""Beyond either, the whole backlog is dropped. The gap exceeds MAX_FRAME_INTERVAL_S, so no flow
is computed across it."""
IDLE_BURST_S = 0.45
"""A frame's result follows it by 1 s, so analysis catches up before any result is late."""
MAX_PACKET_INTERVAL_S = 0.25
"""Packets are released only when another arrives, so a slower stream has no idle bursts."""


class FrameConsumer(Protocol):
    is_idle: bool
    dropped_count: int

    @property
    def is_full(self) -> bool: ...

    def notify_waiter(self) -> None:
        """Called after each run of packets has been decoded."""


class ScheduledPacket(NamedTuple):
    packet: Packet
    arrival_s: float
    is_dropped: bool = False
    """It must still be decoded, because later packets refer to it."""


def _exceeds_limits(backlog: deque[ScheduledPacket], max_age_s: float) -> bool:
    age_s = backlog[-1].arrival_s - backlog[0].arrival_s
    return age_s > max_age_s or len(backlog) > MAX_BACKLOG_PACKETS


def schedule_packets(
    packets: Iterable[Packet], clock: Clock, consumer: FrameConsumer | None, may_defer: bool
) -> Iterator[ScheduledPacket]:
    """Yields every packet, in order. Unless `may_defer`, each is yielded on arrival."""
    backlog: deque[ScheduledPacket] = deque()
    previous_s = -math.inf
    throttle = consumer if may_defer else None
    try:
        for packet in packets:
            now_s = clock.get_uptime_s()
            backlog.append(ScheduledPacket(packet, now_s))
            is_slow, previous_s = now_s - previous_s > MAX_PACKET_INTERVAL_S, now_s
            is_burst_due = is_slow or _exceeds_limits(backlog, IDLE_BURST_S)
            if throttle and throttle.is_idle and not is_burst_due:
                continue
            while backlog and not (throttle and throttle.is_full):
                yield backlog.popleft()
            if consumer:
                consumer.notify_waiter()
            if backlog and _exceeds_limits(backlog, MAX_BACKLOG_S):
                while backlog:
                    yield backlog.popleft()._replace(is_dropped=True)
    except CameraError:
        yield from backlog  # they may show who unplugged the camera
        raise
