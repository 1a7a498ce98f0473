import io
import re
import subprocess
import zipfile

import pytest

from shiftwatch.core.errors import UserError
from shiftwatch.evidence import archive
from shiftwatch.evidence.signature import load_device_key, verify_archive
from shiftwatch.store import schema
from shiftwatch.store.database import Database
from shiftwatch.store.queries import find_events, get_event
from shiftwatch.store.search import EventFilter
from support.command import require_program, run_expecting_error, run_shiftwatch
from support.store_fixtures import MARKUP, add_event, add_outage, render_jpeg


@pytest.fixture
def database(tmp_path):
    with Database(tmp_path / "data", create=True) as database:
        yield database


def test_export_is_complete_and_matches_manifest(database, tmp_path):
    add_outage(database)
    clip_bytes = bytes(range(256)) * 10_000
    add_event(database, MARKUP, clip=clip_bytes, frames=3)
    add_event(database, kind="offline", frames=0)
    archive_path, extracted_directory = tmp_path / "out.zip", tmp_path / "out"
    run_shiftwatch(
        "events", "export", "--since", "90m", "--out", archive_path, "--data", database.directory
    )
    zipfile.ZipFile(archive_path).extractall(extracted_directory)

    def verify_manifest():
        command = [require_program("sha256sum"), "-c", "--strict", "SHA256SUMS"]
        return subprocess.run(command, cwd=extracted_directory, capture_output=True, text=True)

    files = [path for path in extracted_directory.rglob("*") if path.is_file()]
    assert (verify_manifest().returncode, verify_manifest().stdout.count(": OK")) == (
        0,
        len(files) - 3,  # the manifest, its signature and the public key
    )
    assert [path.read_bytes() for path in sorted(extracted_directory.glob("*/*.jpg"))] == [
        *map(render_jpeg, range(3))
    ]
    [clip] = extracted_directory.glob("*/clip.mp4")
    assert clip.read_bytes() == clip_bytes
    report = (extracted_directory / "report.html").read_text()
    assert "the camera was offline" in report
    assert "&lt;img src=x" in report
    links = re.findall(r'(?:src|href)="([^"]+)"', report)
    assert {extracted_directory / link for link in links} >= set(extracted_directory.glob("*/*"))
    clip.write_bytes(clip_bytes[1:])
    assert verify_manifest().returncode == 1
    assert "exists" in run_expecting_error(
        "events", "export", "--out", archive_path, "--data", database.directory
    )


def test_missing_clip_is_reported(database):
    event_id = add_event(database, clip=b"clip")
    with database.open_connection() as connection:
        event = get_event(connection, event_id)
        (database.directory / event.clip).unlink()
        data = b"".join(
            archive.stream_archive(
                connection,
                database.directory,
                archive.Evidence([event]),
                load_device_key(database.directory),
            )
        )
    assert b"its file is missing" in zipfile.ZipFile(io.BytesIO(data)).read("report.html")


def test_empty_or_oversized_selection_is_rejected(database, monkeypatch):
    monkeypatch.setattr(archive, "MAX_EVENTS", 1)
    with database.open_connection() as connection:
        with pytest.raises(UserError, match="nothing to export"):
            archive.select_events(find_events(connection, EventFilter()))
        add_event(database), add_event(database)
        with pytest.raises(UserError, match="shorter period"):
            archive.select_events(find_events(connection, EventFilter()))


@pytest.fixture
def archive_path(database, tmp_path):
    add_event(database, clip=b"clip")
    with database.begin_transaction() as connection:
        connection.execute(
            schema.events.update().values(file="/srv/private/yard.mp4", start_s=3, end_s=7)
        )
    run_shiftwatch("events", "export", "--out", tmp_path / "out.zip", "--data", database.directory)
    return tmp_path / "out.zip"


def test_signature_verifies_with_shiftwatch_and_openssl(database, archive_path, tmp_path):
    run_shiftwatch("verify", archive_path, "--data", database.directory)
    zipfile.ZipFile(archive_path).extractall(tmp_path / "out")
    command = "dgst -sha256 -verify public-key.pem -signature SHA256SUMS.sig SHA256SUMS"
    subprocess.run([require_program("openssl"), *command.split()], cwd=tmp_path / "out", check=True)
    files = (path for path in (tmp_path / "out").rglob("*") if path.is_file())
    assert not any(b"/srv/private" in path.read_bytes() for path in files)


@pytest.mark.parametrize(
    ("changes", "cause"),
    [
        ({"report.html": b"edited"}, "report.html was changed"),
        ({"report.html": None}, "report.html was removed"),
        ({"extra.jpg": b""}, "was added"),
        ({"SHA256SUMS": b""}, "signature does not match"),
    ],
)
def test_altered_archive_fails_verification(archive_path, changes, cause):
    with zipfile.ZipFile(archive_path) as original:
        entries = {name: original.read(name) for name in original.namelist()} | changes
    with zipfile.ZipFile(archive_path, "w") as altered:
        for name, content in entries.items():
            if content is not None:
                altered.writestr(name, content)
    with pytest.raises(UserError, match=cause):
        verify_archive(archive_path)
