"""The bounded queue between a camera's reader and its analysis."""

import threading
from collections import deque

from shiftwatch.video.sampling import Frame

MAX_BATCH_FRAMES = 6
MAX_QUEUED_FRAMES = 20
"""Reached only by a reader that cannot defer decoding."""


class FrameQueue:
    """Implements `FrameConsumer`. At MAX_QUEUED_FRAMES it drops them all, which leaves one gap."""

    def __init__(self) -> None:
        self.dropped_count = 0
        self.is_idle = False
        self._taken_count = 0
        self._items: deque[Frame | None] = deque()
        self._condition = threading.Condition()

    @property
    def is_full(self) -> bool:
        return len(self._items) + self._taken_count >= MAX_BATCH_FRAMES

    def put(self, item: Frame | None) -> None:
        """None marks the end of a connection, and is never dropped.

        A frame is taken only after `notify_waiter`.
        """
        with self._condition:
            if len(self._items) >= MAX_QUEUED_FRAMES:
                marker_count = self._items.count(None)
                self.dropped_count += len(self._items) - marker_count
                self._items = deque([None] if marker_count else [])
            self._items.append(item)
        if item is None:
            self.notify_waiter()

    def notify_waiter(self) -> None:
        with self._condition:
            if self._items:
                self._condition.notify()

    def wait_for_items(self, timeout_s: float) -> bool:
        """Returns False after `timeout_s` or `interrupt`."""
        with self._condition:
            self._taken_count = 0
            if not self._items:
                self._condition.wait(timeout_s)
            return bool(self._items)

    def take_batch(self) -> list[Frame]:
        """Returns the next frames of one connection, or an empty list for its end."""
        with self._condition:
            frames: list[Frame] = []
            while self._items and len(frames) < MAX_BATCH_FRAMES and (frame := self._items[0]):
                frames.append(frame)
                self._items.popleft()
            if not frames:
                self._items.popleft()
            self._taken_count = len(frames)
            return frames

    def interrupt(self) -> None:
        with self._condition:
            self._condition.notify()
