"""The open backends: one per distinct bundle, however many cameras share it."""

import threading
from collections.abc import Callable, Collection
from pathlib import Path

from shiftwatch.inference.backend import Backend
from shiftwatch.inference.bundle import Bundle, load_bundle


class BackendPool:
    def __init__(self, open_backend: Callable[[Bundle], Backend]) -> None:
        self._open_backend = open_backend
        self._by_digest: dict[str, Backend] = {}
        self._lock = threading.Lock()

    def get_backend(self, directory: Path | None, digest: str) -> Backend:
        """Bundles are keyed by digest, so one that was exported again is loaded again."""
        with self._lock:
            if digest not in self._by_digest:
                self._by_digest[digest] = self._open_backend(load_bundle(directory))
            return self._by_digest[digest]

    def close(self, keep: Collection[str] = ()) -> None:
        """Closes every backend whose digest is not in `keep`."""
        with self._lock:
            for digest in self._by_digest.keys() - set(keep):
                self._by_digest.pop(digest).close()
