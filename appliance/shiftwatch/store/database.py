"""Creates, opens and migrates the database."""

import sqlite3
from abc import ABC, abstractmethod
from collections.abc import Iterator
from contextlib import AbstractContextManager, closing, contextmanager
from pathlib import Path
from tempfile import TemporaryDirectory
from typing import Self

from sqlalchemy import Connection, Engine, text
from sqlalchemy.exc import DBAPIError

from shiftwatch.core.data_directory import (
    CLIPS_DIRECTORY,
    DATABASE_FILE,
    lock_path,
    prepare_data_directory,
    sync_directory,
)
from shiftwatch.core.errors import UserError
from shiftwatch.store.sqlite_engine import BUSY_TIMEOUT_S, create_sqlite_engine, is_corruption

REVISION = "0004"
"""The newest migration. The constant avoids importing Alembic at an ordinary start."""
MIGRATIONS_DIRECTORY = Path(__file__).parent / "migrations"


class CorruptDatabaseError(UserError):
    def __init__(self, path: Path) -> None:
        super().__init__(
            f"the database {path} is damaged. `shiftwatch run` sets it aside and saves "
            "what it can; `shiftwatch restore` brings back a backup"
        )


def run_migrations(connection: Connection, versions_directory: Path) -> None:
    from alembic import command
    from alembic.config import Config

    config = Config(attributes={"connection": connection})
    config.set_main_option("path_separator", "newline")
    paths = {"script_location": MIGRATIONS_DIRECTORY, "version_locations": versions_directory}
    for option, path in paths.items():
        config.set_main_option(option, str(path).replace("%", "%%"))
    command.upgrade(config, "head")


class Store(ABC):
    """A source of events: a data directory or a hub. Use it as a context manager."""

    engine: Engine
    clips_root: Path | None = None
    """The directory that clip paths are relative to. None for a hub, which has no clips."""

    def __enter__(self) -> Self:
        return self

    def __exit__(self, _: object, error: BaseException | None, __: object) -> None:
        self.close()
        if isinstance(error, DBAPIError):
            raise self.translate_error(error) from None

    def close(self) -> None:
        self.engine.dispose()

    @abstractmethod
    def translate_error(self, error: DBAPIError) -> UserError: ...

    @abstractmethod
    def open_connection(self) -> Connection: ...

    @abstractmethod
    def begin_transaction(self) -> AbstractContextManager[Connection]: ...


class Database(Store):
    """`events.db` in a data directory. If the file is replaced, new connections follow it."""

    def __init__(self, data_directory: Path, create: bool = False) -> None:
        self.directory = self.clips_root = data_directory
        self.path = data_directory / DATABASE_FILE
        if create:
            prepare_data_directory(data_directory)
            _create_database_file(self.path)
        elif not self.path.exists():
            raise UserError(
                f"there is no database in {data_directory}. Name the data directory with --data, "
                "or start with `shiftwatch run` or `shiftwatch scan`"
            )
        self.engine = create_sqlite_engine(self.path)
        try:
            self._upgrade_schema()
        except DBAPIError as error:
            self.close()
            raise self.translate_error(error) from None
        except UserError:
            self.close()
            raise

    def translate_error(self, error: DBAPIError) -> UserError:
        if is_corruption(error):
            return CorruptDatabaseError(self.path)
        return UserError(f"cannot use the database {self.path}: {error.orig}")

    def open_connection(self) -> Connection:
        return self.engine.connect()

    @contextmanager
    def begin_transaction(self, timeout_s: float = BUSY_TIMEOUT_S) -> Iterator[Connection]:
        """Acquires the write lock at the start, waiting up to `timeout_s` for it."""
        with self.engine.begin() as connection:
            connection.exec_driver_sql(f"PRAGMA busy_timeout = {round(1000 * timeout_s)}")
            connection.exec_driver_sql("BEGIN IMMEDIATE")
            yield connection

    def _upgrade_schema(self) -> None:
        revision = None
        with self.open_connection() as connection:
            tables = set(connection.scalars(text("SELECT name FROM sqlite_master")))
            if "alembic_version" in tables:
                revision = connection.scalar(text("SELECT version_num FROM alembic_version"))
            elif tables:
                raise UserError(f"{self.path} is another program's database; choose another --data")
        if revision == REVISION:
            return
        if tables and not revision:
            raise CorruptDatabaseError(self.path)
        if revision and str(revision) > REVISION:
            raise UserError(f"{self.path} was written by a newer Shiftwatch. Upgrade this one")
        with self.begin_transaction() as connection:
            run_migrations(connection, MIGRATIONS_DIRECTORY / "versions")


def _create_database_file(path: Path) -> None:
    """Creates `path` atomically if it is missing, so an empty file always indicates damage."""
    directory = path.parent
    try:
        with lock_path(directory / CLIPS_DIRECTORY):  # settings.py locks `directory` itself
            if path.exists():
                return
            with TemporaryDirectory(dir=directory, prefix=".create-") as draft_directory:
                draft_path = Path(draft_directory, DATABASE_FILE)
                draft_path.touch(0o600)  # SQLite gives its journal files the same mode
                with closing(sqlite3.connect(draft_path)) as connection:
                    connection.execute("PRAGMA auto_vacuum = INCREMENTAL")  # only while empty
                    connection.execute("PRAGMA journal_mode = WAL")
                Database(draft_path.parent).close()
                for suffix in ("-wal", "-shm"):  # a stale log would be replayed into the new file
                    Path(f"{path}{suffix}").unlink(missing_ok=True)
                draft_path.rename(path)
        sync_directory(directory)
    except (OSError, sqlite3.Error) as error:
        raise UserError(f"cannot create a database in {directory}: {error}") from None
