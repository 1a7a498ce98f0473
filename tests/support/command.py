"""Runs `shiftwatch` as a user does."""

import json
import shutil
import signal
import socket
import subprocess
import sys
import time
from contextlib import contextmanager, suppress
from os import environ
from pathlib import Path

import pytest

from shiftwatch.ipc.control import DaemonNotRunningError, send_command

SHIFTWATCH = [sys.executable, "-m", "shiftwatch"]


def run_shiftwatch(*arguments, code=0, **options):
    result = subprocess.run(
        [*SHIFTWATCH, *map(str, arguments)], capture_output=True, text=True, **options
    )
    assert result.returncode == code, result.stderr
    assert "Traceback" not in result.stderr
    return result


def run_expecting_error(*arguments, **options):
    """Returns the one error message, after checking for exit status 2."""
    result = run_shiftwatch(*arguments, code=2, **options)
    assert result.stderr.count("Error: ") == 1
    return result.stderr.splitlines()[-1]


def list_events(data, *filters):
    return json.loads(
        run_shiftwatch("events", "list", "--data", data, "--format", "json", *filters).stdout
    )


def wait_until(condition, timeout_s=30):
    """Returns the first truthy result of `condition`."""
    deadline = time.monotonic() + timeout_s
    while not (value := condition()):
        assert time.monotonic() < deadline, f"timed out after {timeout_s} s"
        time.sleep(0.05)
    return value


def require_dependency(available, what):
    """Skips on a user's machine, and fails in CI, which installs everything."""
    if not available:
        (pytest.fail if environ.get("CI") else pytest.skip)(f"needs {what}")
    return available


def require_program(name):
    return require_dependency(shutil.which(name), f"the program {name}")


def find_free_port():
    with socket.create_server(("127.0.0.1", 0)) as probe:
        return probe.getsockname()[1]


class RunningDaemon:
    def __init__(self, process, data, log, port):
        self.process, self.data, self._log, self.port = process, data, log, port

    @property
    def log(self):
        return self._log.read_text()

    def get_status(self):
        assert self.process.poll() is None, f"it ended with {self.process.returncode}"
        with suppress(DaemonNotRunningError):
            return send_command(self.data, "status")
        return {"cameras": []}

    def get_camera_status(self, name=None):
        matches = (
            camera for camera in self.get_status()["cameras"] if name in (None, camera["name"])
        )
        return next(matches, {"state": None, "frames_analysed": 0, "connections": 0})

    def stop(self):
        self.process.send_signal(signal.SIGTERM)
        assert self.process.wait(5) == 0, self.log


@contextmanager
def start_daemon(data: Path, *arguments, prefix=(), log=None, **options):
    """`shiftwatch run` in the background."""
    log, port = log or data.with_suffix(".log"), find_free_port()
    command = [
        *prefix,
        *SHIFTWATCH,
        "run",
        "--data",
        data,
        "--listen",
        f"127.0.0.1:{port}",
        *arguments,
    ]
    with log.open("w") as output:
        process = subprocess.Popen(command, stdout=output, stderr=output, **options)
    try:
        yield RunningDaemon(process, data, log, port)
    finally:
        process.kill()
        process.wait()
        print(log.read_text()[-4000:])
