"""Store commands: the picklable write requests that workers and `scan` submit to the store."""

from dataclasses import dataclass
from typing import Protocol

from shiftwatch.core.records import CoverageRecord, EventRecord, FrameRecord, MinuteRecord


@dataclass(frozen=True, slots=True)
class SaveEvent:
    """Inserts or updates `event`, and appends `frames` to it."""

    event: EventRecord
    frames: tuple[FrameRecord, ...] = ()


@dataclass(frozen=True, slots=True)
class AppendClip:
    """Appends whole MP4 fragments to the clip of a saved event."""

    event_id: str
    data: bytes


@dataclass(frozen=True, slots=True)
class SaveCoverage:
    span: CoverageRecord


@dataclass(frozen=True, slots=True)
class SaveMinute:
    minute: MinuteRecord


@dataclass(frozen=True, slots=True)
class SaveCounters:
    camera: str
    analysed_count: int
    dropped_count: int


@dataclass(frozen=True, slots=True)
class SaveBaseline:
    """Has no effect if the stored baseline's revision is no longer `revision`."""

    camera: str
    weights_digest: str
    revision: str
    data: bytes


type StoreCommand = SaveEvent | AppendClip | SaveCoverage | SaveMinute | SaveCounters | SaveBaseline


class CommandSink(Protocol):
    def submit_commands(self, *commands: StoreCommand) -> None:
        """Applies `commands` in order, in one transaction."""
