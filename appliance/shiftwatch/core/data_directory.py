"""Creates and locks the data directory, after checking that its drive is mounted."""

import fcntl
import os
import stat
from collections.abc import Iterator
from contextlib import ExitStack, contextmanager, suppress
from pathlib import Path
from typing import BinaryIO, Literal

from shiftwatch.core.errors import UserError

DATABASE_FILE = "events.db"
CLIPS_DIRECTORY = "clips"
LOCK_FILE = "daemon.lock"
HUB_STATE_FILE = "hub-state"
FSTAB_PATH = Path("/etc/fstab")
REMOVABLE_MEDIA_ROOTS = (Path("/media"), Path("/mnt"), Path("/run/media"))


def _list_fstab_mount_points() -> list[Path]:
    try:
        lines = FSTAB_PATH.read_text(errors="replace").splitlines()
    except OSError:
        return []
    entries = [line.partition("#")[0].split() for line in lines]
    return [Path(fields[1].replace("\\040", " ")) for fields in entries if len(fields) > 1]


def _is_mounted(mount_point: Path) -> bool:
    """Reads /proc/mounts, because `Path.is_mount` does not detect a bind mount."""
    with suppress(OSError):
        escaped_path = os.fsencode(mount_point).replace(b" ", b"\\040")
        mounts = Path("/proc/mounts").read_bytes().splitlines()
        return any(line.split()[1] == escaped_path for line in mounts)
    return mount_point.is_mount()


def _find_missing_mount(directory: Path) -> Path | None:
    """Returns the path at or above `directory` where a drive is expected but not mounted."""
    for mount_point in _list_fstab_mount_points():
        is_ancestor = mount_point != Path("/") and directory.is_relative_to(mount_point)
        if is_ancestor and not _is_mounted(mount_point):
            return mount_point
    for root in REMOVABLE_MEDIA_ROOTS:
        candidates = [path for path in (directory, *directory.parents) if path.is_relative_to(root)]
        if not candidates or (directory / DATABASE_FILE).exists():
            continue
        if not any(map(_is_mounted, candidates)):
            return directory
    return None


def prepare_data_directory(directory: Path) -> None:
    """Creates `directory` if it is missing, and restricts it to its owner."""
    if mount_point := _find_missing_mount(directory.resolve()):
        raise UserError(
            f"no drive is mounted for {mount_point}, and writing there would fill the system's "
            "own disk. Mount the drive, or choose another --data"
        )
    try:
        directory.mkdir(0o700, parents=True, exist_ok=True)
        # A sticky directory such as /tmp is shared, so there only the file modes protect the data.
        status = directory.stat()
        is_shared = status.st_mode & stat.S_ISVTX
        if status.st_uid == os.geteuid() and status.st_mode & 0o077 and not is_shared:
            directory.chmod(0o700)
        (directory / CLIPS_DIRECTORY).mkdir(0o700, exist_ok=True)
    except FileExistsError:
        raise UserError(f"the data directory {directory} is a file. Name a directory") from None
    except OSError as error:
        raise UserError(f"cannot use the data directory {directory}: {error.strerror}") from None


@contextmanager
def lock_path(path: Path, operation: int = fcntl.LOCK_EX) -> Iterator[None]:
    """Holds an `flock` on a file or directory. The kernel releases it if the process dies."""
    descriptor = os.open(path, os.O_RDONLY)
    try:
        fcntl.flock(descriptor, operation)
        yield
    finally:
        os.close(descriptor)


@contextmanager
def acquire_daemon_lock(directory: Path) -> Iterator[None]:
    with ExitStack() as stack:
        (directory / LOCK_FILE).touch(0o600)
        try:
            stack.enter_context(lock_path(directory / LOCK_FILE, fcntl.LOCK_EX | fcntl.LOCK_NB))
        except BlockingIOError:
            raise UserError(
                f"Shiftwatch is already running on {directory}. Stop it, or choose another --data"
            ) from None
        yield


def sync_directory(directory: Path) -> None:
    """Makes the directory's entries durable across a power cut."""
    descriptor = os.open(directory, os.O_RDONLY)
    try:
        os.fsync(descriptor)
    finally:
        os.close(descriptor)


@contextmanager
def open_private_file(path: Path, mode: Literal["wb", "ab"]) -> Iterator[BinaryIO]:
    """Opens `path` for its directory's owner alone, and syncs it on exit."""
    with path.open(mode) as file:
        os.fchmod(file.fileno(), 0o600)
        if os.geteuid() == 0:  # After `sudo shiftwatch`, the service must still be able to read it.
            os.fchown(file.fileno(), path.parent.stat().st_uid, -1)
        yield file
        file.flush()
        os.fsync(file.fileno())


def replace_file(path: Path, content: bytes, temporary_name: str = "") -> None:
    """Writes `path` atomically and durably."""
    temporary_path = path.with_name(temporary_name or f"{path.stem}.tmp")
    with open_private_file(temporary_path, "wb") as file:
        file.write(content)
    temporary_path.replace(path)
    sync_directory(path.parent)
