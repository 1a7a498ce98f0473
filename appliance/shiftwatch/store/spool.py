"""Saves uncommitted store commands to files, so that they survive a restart."""

import logging
import os
import pickle
from collections.abc import Iterator
from dataclasses import dataclass
from pathlib import Path

from shiftwatch.core.commands import StoreCommand
from shiftwatch.core.data_directory import replace_file

log = logging.getLogger(__name__)

SPOOL_DIRECTORY = "spool"


@dataclass(frozen=True, slots=True)
class CommandBatch:
    """The commands of one transaction, and the boot that their times are relative to."""

    commands: tuple[StoreCommand, ...]
    boot_id: str
    booted_at: float


class Spool:
    """Holds one file per batch, named by sequence number."""

    def __init__(self, data_directory: Path) -> None:
        self._directory = data_directory / SPOOL_DIRECTORY
        self._last_number = max((int(path.stem) for path in self._list_paths()), default=0)

    def save_batch(self, batch: CommandBatch) -> Path:
        self._directory.mkdir(0o700, exist_ok=True)
        self._last_number += 1
        path = self._directory / f"{self._last_number:012d}.pickle"
        replace_file(path, pickle.dumps(batch), "partial")  # failed writes reuse one file
        return path

    def load_batches(self) -> Iterator[tuple[Path, CommandBatch]]:
        """Yields batches in the order saved. An unreadable file is logged and renamed."""
        for path in self._list_paths():
            try:
                with path.open("rb") as file:
                    # Unpickling can run code, and a data directory may be shared, as /tmp is.
                    if os.fstat(file.fileno()).st_uid != os.geteuid():
                        log.error("%s belongs to another user, and is ignored", path)
                        continue
                    batch = pickle.load(file)
            except pickle.PickleError, EOFError, AttributeError, ImportError, TypeError, ValueError:
                log.error("the spooled writes in %s cannot be read, and are skipped", path)
                path.rename(path.with_suffix(".unreadable"))
            else:
                yield path, batch

    def _list_paths(self) -> list[Path]:
        return sorted(path for path in self._directory.glob("*.pickle") if path.stem.isdecimal())
