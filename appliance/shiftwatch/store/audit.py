"""The audit log. It is a file, so that it outlives a damaged or restored database."""

import getpass
import json
import logging
import os
import time
from collections.abc import Iterable, Iterator
from contextlib import suppress
from pathlib import Path

from shiftwatch.core.clock import format_rfc3339
from shiftwatch.core.data_directory import open_private_file

log = logging.getLogger(__name__)

AUDIT_FILE, PREVIOUS_AUDIT_FILE = "audit.jsonl", "audit.1.jsonl"
AUDIT_FIELDS = ("time", "actor", "action", "camera", "detail")
MAX_FILE_BYTES, MAX_VALUE_LENGTH = 10_000_000, 500


def get_local_actor() -> str:
    with suppress(OSError):  # a container's user may have no name
        return f"{os.environ.get('SUDO_USER') or getpass.getuser()} (local)"
    return f"uid {os.getuid()} (local)"


def record_action(
    data_directory: Path, actor: str | None, action: str, camera: str = "", detail: str = ""
) -> None:
    """If `actor` is None, it is this process's user. A failed write does not undo the action."""
    record_actions(data_directory, actor, action, [(camera, detail)])


def record_actions(
    data_directory: Path, actor: str | None, action: str, subjects: Iterable[tuple[str, str]]
) -> None:
    """Records one entry for each (camera, detail), and syncs the file once."""
    common = format_rfc3339(time.time()), actor or get_local_actor(), action
    entries = [
        {
            field: value[:MAX_VALUE_LENGTH]
            for field, value in zip(AUDIT_FIELDS, common + subject, strict=True)
        }
        for subject in subjects
    ]
    path = data_directory / AUDIT_FILE
    try:
        with open_private_file(path, "ab") as file:
            # The leading newline ends a line that a power cut has truncated.
            file.writelines(b"\n" + json.dumps(entry).encode() for entry in entries)
            is_full = file.tell() > MAX_FILE_BYTES
        if is_full:
            path.replace(data_directory / PREVIOUS_AUDIT_FILE)
    except OSError as error:
        log.warning("cannot write %s: %s. It omits: %s", path, error.strerror, entries)


def read_entries(data_directory: Path) -> Iterator[dict[str, str]]:
    """Yields entries, newest first."""
    for name in (AUDIT_FILE, PREVIOUS_AUDIT_FILE):
        with suppress(FileNotFoundError):
            for line in reversed((data_directory / name).read_bytes().splitlines()):
                with suppress(ValueError):
                    yield json.loads(line)
