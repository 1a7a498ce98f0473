"""An admin can always log in, and a restore revives no access and drops no mask."""

import pytest

from shiftwatch.config.cameras import AnalysisConfig
from shiftwatch.core.errors import UserError
from shiftwatch.store import access, settings
from shiftwatch.store.backup import create_backup, restore_backup
from shiftwatch.store.database import Database

MASK = [[0.0, 0.0], [1.0, 0.0], [1.0, 1.0]]


def log_in_with_initial_password(database):
    password = access.create_initial_password(database).read_text().strip()
    return access.check_password(database, "admin", password)


def test_initial_password_works_until_there_is_an_admin(tmp_path):
    with Database(tmp_path, create=True) as database:
        path = access.create_initial_password(database)
        password = path.read_text().strip()
        access.add_user(database, "guard", "viewer password", "viewer")
        assert access.check_password(database, "admin", password).is_admin
        assert access.create_initial_password(database) is None

        access.change_user(database, "admin", None)
        assert access.check_password(database, "admin", password) is None
        assert log_in_with_initial_password(database).is_admin


def test_viewer_named_admin_requires_another_admin(tmp_path):
    with Database(tmp_path, create=True) as database:
        with pytest.raises(UserError, match="no admin"):
            access.add_user(database, "admin", "viewer password", "viewer")
        access.add_user(database, "owner", "owner password", "admin")
        access.add_user(database, "admin", "viewer password", "viewer")
        with pytest.raises(UserError, match="no admin"):
            access.change_user(database, "owner", None)
        assert access.check_password(database, "owner", "owner password").is_admin


@pytest.mark.parametrize(
    "database_content", [None, b"", b"damaged" * 999], ids=["intact", "empty", "damaged"]
)
def test_restore_keeps_newer_masks_and_revocations(tmp_path, database_content):
    data = tmp_path / "data"
    with Database(data, create=True) as database:
        for name in ("unchanged", "removed", "changed"):
            access.add_user(database, name, "old password", "admin")
        kept_token, revoked_token = (
            access.issue_token(database, "api", access.Principal(name, "viewer"))
            for name in ("kept", "revoked")
        )
        session = access.issue_token(database, "session", access.Principal("removed", "admin"))
        create_backup(data, tmp_path / "backup")
        access.change_user(database, "removed", None)
        access.change_user(database, "changed", "new password")
        with database.begin_transaction() as connection:
            access.revoke_token(connection, "revoked")
        settings.save_overrides(database, "Porch", AnalysisConfig(privacy=[MASK]), None)
    if database_content is not None:
        (data / "events.db").write_bytes(database_content)

    restore_backup(tmp_path / "backup", data)
    stored = settings.load_settings(data)
    assert stored.get_overrides("Porch") == {"privacy": [MASK]}
    assert not stored.is_withheld("Porch")
    with Database(data) as database, database.open_connection() as connection:
        assert access.check_token(connection, "api", kept_token)
        assert not access.check_token(connection, "api", revoked_token)
        assert not access.check_token(connection, "session", session)
        assert access.check_password(database, "unchanged", "old password")
        assert not access.check_password(database, "removed", "old password")
        assert not access.check_password(database, "changed", "old password")
        if database_content is None:
            assert access.check_password(database, "changed", "new password")


def test_restore_to_a_new_directory_brings_masks_and_users(tmp_path):
    with Database(tmp_path / "data", create=True) as database:
        access.add_user(database, "owner", "owner password", "admin")
        settings.save_overrides(database, "Porch", AnalysisConfig(privacy=[MASK]), None)
    create_backup(tmp_path / "data", tmp_path / "backup")
    restore_backup(tmp_path / "backup", tmp_path / "new")
    stored = settings.load_settings(tmp_path / "new")
    assert stored.get_overrides("Porch") == {"privacy": [MASK]}
    assert not stored.is_withheld("Porch")
    with Database(tmp_path / "new") as database:
        assert access.check_password(database, "owner", "owner password")
