"""Answers the camera runners' queries from the store writer's current database."""

from collections.abc import Iterator
from contextlib import contextmanager

from sqlalchemy import Connection
from sqlalchemy.exc import DBAPIError

from shiftwatch.core.records import EventKind
from shiftwatch.store import baselines
from shiftwatch.store.writer import StoreWriter


class DatabaseReader:
    """Implements `shiftwatch.worker.context.StoreReader`."""

    def __init__(self, writer: StoreWriter) -> None:
        self._writer = writer

    def load_baseline(self, camera: str, weights_digest: str) -> tuple[bytes, str] | None:
        with self._open_connection() as connection:
            return baselines.load_baseline(connection, camera, weights_digest)

    def find_latest_real_event(self, camera: str, kind: EventKind) -> float | None:
        with self._open_connection() as connection:
            return baselines.find_latest_real_event(connection, camera, kind)

    @contextmanager
    def _open_connection(self) -> Iterator[Connection]:
        database = self._writer.database
        try:
            with database.open_connection() as connection:
                yield connection
        except DBAPIError as error:
            raise database.translate_error(error) from None
