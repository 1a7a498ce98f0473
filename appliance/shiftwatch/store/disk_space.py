"""Detects a full disk, and keeps a reserve file so that event rows can still be written."""

import os
import shutil
from pathlib import Path

RESERVE_FILE = "reserve"
RESERVE_BYTES = 4_000_000


class DiskReserve:
    def __init__(self, data_directory: Path) -> None:
        self.is_disk_full = False
        self._directory = data_directory
        self._path = data_directory / RESERVE_FILE

    def release(self) -> None:
        self.is_disk_full = True
        self._path.unlink(missing_ok=True)

    def check_free_space(self) -> None:
        """Releases the reserve when the disk is nearly full, and allocates it once it is not."""
        free_bytes = shutil.disk_usage(self._directory).free
        if free_bytes < RESERVE_BYTES // 4:
            self.release()
        elif free_bytes > 2 * RESERVE_BYTES and not self._path.exists():
            with self._path.open("wb") as file:
                os.posix_fallocate(file.fileno(), 0, RESERVE_BYTES)
            self.is_disk_full = False
