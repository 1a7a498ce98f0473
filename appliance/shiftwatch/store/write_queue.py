"""The store writer's bounded FIFO queue, which can be spooled to disk."""

import logging
import threading
import time
from collections import deque
from collections.abc import Callable
from dataclasses import dataclass, replace
from pathlib import Path

from sqlalchemy import Connection

from shiftwatch.core.commands import AppendClip, SaveBaseline, SaveEvent, StoreCommand
from shiftwatch.store.spool import CommandBatch, Spool

log = logging.getLogger(__name__)

MAX_QUEUED_JOBS = 20_000
MAX_QUEUED_BYTES = 64_000_000

Operation = Callable[[Connection], object]


@dataclass(slots=True)
class WriteJob:
    payload: CommandBatch | Operation
    size_bytes: int = 0
    spool_path: Path | None = None


def _strip_media(command: StoreCommand) -> StoreCommand:
    match command:
        case SaveEvent():
            return replace(command, frames=())
        case AppendClip():
            return replace(command, data=b"")
    return command


def _get_size_bytes(command: StoreCommand) -> int:
    match command:
        case SaveEvent(frames=frames):
            return sum(len(frame.jpeg) for frame in frames)
        case AppendClip(data=data) | SaveBaseline(data=data):
            return len(data)
    return 0


class WriteQueue:
    """Starts with the batches that an earlier process spooled. It has a single consumer."""

    def __init__(self, data_directory: Path) -> None:
        self.dropped_count = 0
        self._spool = Spool(data_directory)
        self._spool_lock = threading.Lock()
        self._condition = threading.Condition()
        self._jobs = deque(WriteJob(batch, 0, path) for path, batch in self._spool.load_batches())
        self._queued_bytes = 0
        self._progress_at_s = time.monotonic()

    def __len__(self) -> int:
        return len(self._jobs)

    @property
    def head_wait_s(self) -> float:
        """How long the first job has been first, or 0 if the queue is empty."""
        with self._condition:
            return time.monotonic() - self._progress_at_s if self._jobs else 0.0

    def put_operation(self, operation: Operation) -> None:
        self._put_job(WriteJob(operation))

    def put_batch(self, batch: CommandBatch) -> None:
        """Above MAX_QUEUED_BYTES, the batch is queued without its frames and clip fragments."""
        if self._queued_bytes >= MAX_QUEUED_BYTES:
            batch = replace(batch, commands=tuple(map(_strip_media, batch.commands)))
        self._put_job(WriteJob(batch, sum(map(_get_size_bytes, batch.commands))))

    def peek_job(self) -> WriteJob:
        return self._jobs[0]

    def remove_job(self) -> None:
        with self._spool_lock:
            if spool_path := self._jobs[0].spool_path:
                spool_path.unlink(missing_ok=True)
            with self._condition:
                self._queued_bytes -= self._jobs.popleft().size_bytes
                self._progress_at_s = time.monotonic()
                self._condition.notify_all()

    def wait_for_job(self, timeout_s: float) -> None:
        with self._condition:
            self._condition.wait_for(lambda: self._jobs, timeout_s)

    def wait_until_empty(self, timeout_s: float) -> bool:
        with self._condition:
            return self._condition.wait_for(lambda: not self._jobs, timeout_s)

    def spool_batches(self) -> int:
        """Saves the queued batches, which stay queued, and returns their count.

        Operations are not picklable, so they must be safe to lose.
        """
        with self._spool_lock:
            with self._condition:
                jobs = list(self._jobs)
            for job in jobs:
                if isinstance(job.payload, CommandBatch) and not job.spool_path:
                    job.spool_path = self._spool.save_batch(job.payload)
            return sum(job.spool_path is not None for job in jobs)

    def _put_job(self, job: WriteJob) -> None:
        with self._condition:
            if len(self._jobs) >= MAX_QUEUED_JOBS:
                if not self.dropped_count:
                    log.error("%d writes are queued, so new ones are dropped", MAX_QUEUED_JOBS)
                self.dropped_count += 1
                return
            if not self._jobs:
                self._progress_at_s = time.monotonic()
            self._jobs.append(job)
            self._queued_bytes += job.size_bytes
            self._condition.notify_all()
