"""What a camera runner needs from the process that hosts it."""

from concurrent.futures import Executor
from dataclasses import dataclass
from typing import Protocol

from shiftwatch.core.clock import Clock
from shiftwatch.core.commands import CommandSink
from shiftwatch.core.records import EventKind


class StoreReader(Protocol):
    """Both methods raise UserError if the database cannot be read."""

    def load_baseline(self, camera: str, weights_digest: str) -> tuple[bytes, str] | None:
        """Returns the serialized baseline and its revision, or None if there is none."""

    def find_latest_real_event(self, camera: str, kind: EventKind) -> float | None:
        """Returns the Unix time at which the camera's latest live event marked real ended."""


@dataclass(frozen=True)
class WorkerContext:
    sink: CommandSink
    reader: StoreReader
    clock: Clock
    executor: Executor
    """Analyses the cameras' frames in FIFO order, so that overload slows all cameras equally."""
