"""Runs a store writer, and injects storage faults into data directories that a test created."""

import errno
import os
import shutil
import sqlite3
import subprocess
from contextlib import closing, contextmanager, suppress
from pathlib import Path

import pytest

from shiftwatch.config.schema import Config
from shiftwatch.store.writer import StoreWriter
from support.command import require_dependency, require_program

PAGE_BYTES = 4096


@contextmanager
def start_writer(data_directory, clock, **retention):
    writer = StoreWriter(data_directory, Config(retention=retention), clock)
    writer.start()
    try:
        yield writer
    finally:
        assert writer.close(30)


def overwrite_page(path, page_number):
    with path.open("r+b") as file:
        file.seek((page_number - 1) * PAGE_BYTES)
        file.write(b"\xff" * PAGE_BYTES)


def overwrite_root_page(path, name):
    """`name` is a table or an index."""
    with closing(sqlite3.connect(path)) as connection:
        query = "SELECT rootpage FROM sqlite_master WHERE name = ?"
        [page_number] = (
            [1] if name == "sqlite_master" else connection.execute(query, [name]).fetchone()
        )
    overwrite_page(path, page_number)


@contextmanager
def hold_write_lock(path):
    with closing(sqlite3.connect(path, timeout=30, isolation_level=None)) as connection:
        connection.execute("BEGIN IMMEDIATE")
        yield


@contextmanager
def mount_tmpfs(mount_point, size_mb):
    """Mounts a tmpfs in a private mount namespace.

    Yields its path from outside the namespace, and a command prefix that enters the namespace.
    """
    mount_point.mkdir()
    script = f'mount -t tmpfs -o size={size_mb}m none "$0" && echo mounted && exec cat'
    command = [require_program("unshare"), "-Urm", "sh", "-c", script, mount_point]
    with subprocess.Popen(command, stdin=subprocess.PIPE, stdout=subprocess.PIPE) as holder:
        require_dependency(holder.stdout.readline(), "permission to create a mount namespace")
        prefix = ["nsenter", "-U", "-m", "--preserve-credentials", "-t", str(holder.pid)]
        yield Path(f"/proc/{holder.pid}/root{mount_point}"), prefix


def fill_disk(filler_path):
    """Takes all the free space of a `mount_tmpfs` file system in one allocation."""
    with filler_path.open("wb", 0) as file, pytest.raises(OSError, match=str(errno.ENOSPC)):
        with suppress(OSError):
            os.posix_fallocate(file.fileno(), 0, shutil.disk_usage(filler_path.parent).free)
        file.seek(0, os.SEEK_END)
        while True:
            file.write(bytes(PAGE_BYTES))
