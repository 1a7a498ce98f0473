"""Creating, opening and migrating the database."""

import pytest
from alembic.autogenerate import compare_metadata
from alembic.migration import MigrationContext
from alembic.script import ScriptDirectory
from sqlalchemy import create_engine, text

from shiftwatch.core import data_directory
from shiftwatch.core.errors import UserError
from shiftwatch.store.database import MIGRATIONS_DIRECTORY, REVISION, CorruptDatabaseError, Database
from shiftwatch.store.schema import events, metadata
from shiftwatch.store.search import add_index_hint


def test_migrations_match_schema(tmp_path):
    assert ScriptDirectory(str(MIGRATIONS_DIRECTORY)).get_current_head() == REVISION
    with Database(tmp_path, create=True) as database, database.open_connection() as connection:
        assert compare_metadata(MigrationContext.configure(connection), metadata) == []
        pragmas = ("journal_mode", "synchronous", "auto_vacuum", "page_size")
        values = [connection.scalar(text(f"PRAGMA {name}")) for name in pragmas]
        assert values == ["wal", 2, 2, 4096]
        column_names = connection.scalars(text("SELECT name FROM pragma_table_info('events')"))
        assert list(column_names) == events.c.keys()
    assert tmp_path.stat().st_mode & 0o077 == (tmp_path / "events.db").stat().st_mode & 0o077 == 0


def test_newer_database_is_rejected(tmp_path):
    with Database(tmp_path, create=True) as database, database.begin_transaction() as connection:
        connection.execute(text("UPDATE alembic_version SET version_num = '9999'"))
    with pytest.raises(UserError, match="newer Shiftwatch"):
        Database(tmp_path)


@pytest.mark.parametrize("create", [False, True])
def test_empty_file_is_reported_as_damaged(tmp_path, create):
    (tmp_path / "events.db").touch()
    with pytest.raises(CorruptDatabaseError):
        Database(tmp_path, create)
    assert (tmp_path / "events.db").stat().st_size == 0


def test_unmounted_drive_is_rejected(tmp_path, monkeypatch):
    monkeypatch.setattr(data_directory, "FSTAB_PATH", tmp_path / "fstab")
    (tmp_path / "fstab").write_text(f"# drives\nUUID=1 {tmp_path}/my\\040disk ext4 nofail 0 2\n")
    with pytest.raises(UserError, match="no drive is mounted"):
        Database(tmp_path / "my disk/data", create=True)
    assert not (tmp_path / "my disk").exists()


def test_index_hints_affect_only_the_store_engine(tmp_path):
    query = add_index_hint(events.select(), "score")
    with Database(tmp_path, create=True) as database:
        assert "INDEXED BY events_rarest" in str(query.compile(database.engine))
    assert "INDEXED BY" not in str(query.compile(create_engine("sqlite://")))
