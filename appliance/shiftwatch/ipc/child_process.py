"""Supervised child processes, for work that would otherwise contend for the daemon's GIL.

A child's standard input is a socket. The daemon writes one line of settings to it, the child
writes heartbeats to it, and the child exits when it closes.
"""

import logging
import os
import socket
import subprocess
import sys
import threading
import time
from collections.abc import Callable, Sequence
from contextlib import suppress

from shiftwatch.core.memory import use_single_arena
from shiftwatch.core.redaction import RedactingFormatter
from shiftwatch.core.retry import Backoff

log = logging.getLogger(__name__)

MIN_RESTART_DELAY_S, MAX_RESTART_DELAY_S = 1.0, 60.0
POLL_INTERVAL_S = 1.0
STARTUP_TIMEOUT_S = 180.0
"""Added to the timeout of the first heartbeat, because imports are slow on a loaded device."""

_daemon_socket: socket.socket | None = None
"""Set in a child process only."""


class ChildProcess:
    """Runs `python -m` with `arguments`, and replaces it if it exits, is suspended or hangs."""

    def __init__(
        self,
        name: str,
        arguments: Sequence[str],
        settings: str,
        wait_for_start: Callable[[], object],
        heartbeat_timeout_s: float,
        descriptors: Sequence[int] = (),
    ) -> None:
        """`settings` is one line. Unlike `arguments`, it is not visible to other processes."""
        self._name = name
        self._command = [sys.executable, "-P", "-m", *arguments]
        self._settings = settings
        self._heartbeat_timeout_s = heartbeat_timeout_s
        self._descriptors = descriptors
        self._stopped = threading.Event()
        self._process: subprocess.Popen[bytes] | None = None
        self._heartbeat_s: float | None = None
        self._last_heartbeat_s = time.monotonic()
        threading.Thread(
            target=self._supervise_child, args=[wait_for_start], name=name, daemon=True
        ).start()

    @property
    def heartbeat_age_s(self) -> float:
        """The time since the last heartbeat of any of the processes."""
        return time.monotonic() - self._last_heartbeat_s

    def is_responsive(self, max_heartbeat_age_s: float) -> bool:
        """Returns whether the current process has sent a heartbeat that recently."""
        heartbeat_s = self._heartbeat_s
        return heartbeat_s is not None and time.monotonic() - heartbeat_s < max_heartbeat_age_s

    def _supervise_child(self, wait_for_start: Callable[[], object]) -> None:
        wait_for_start()
        backoff = Backoff(MIN_RESTART_DELAY_S, MAX_RESTART_DELAY_S)
        while not self._stopped.is_set():
            started_s = time.monotonic()
            try:
                failure = self._run_process()
            except OSError as error:
                failure = f"failed ({error.strerror})"
            if time.monotonic() - started_s > MAX_RESTART_DELAY_S:
                backoff.reset()
            if not self._stopped.wait(backoff.next_delay_s()):
                log.error("%s %s, and is started again", self._name, failure)

    def _run_process(self) -> str:
        """Returns why the process ended."""
        daemon_end, child_end = socket.socketpair()
        with daemon_end:
            with child_end:
                self._process = process = subprocess.Popen(
                    self._command,
                    stdin=child_end.fileno(),
                    pass_fds=self._descriptors,
                    process_group=0,
                )
            try:
                daemon_end.settimeout(POLL_INTERVAL_S)
                daemon_end.sendall(f"{self._settings}\n".encode())
                return self._monitor_process(process, daemon_end)
            finally:
                self._heartbeat_s = None
                process.kill()
                process.wait()

    def _monitor_process(self, process: subprocess.Popen[bytes], channel: socket.socket) -> str:
        deadline_s = time.monotonic() + STARTUP_TIMEOUT_S + self._heartbeat_timeout_s
        while not self._stopped.is_set():
            try:
                if not channel.recv(4096):
                    break
                self._heartbeat_s = self._last_heartbeat_s = time.monotonic()
                deadline_s = self._heartbeat_s + self._heartbeat_timeout_s
            except TimeoutError:
                if os.waitid(os.P_PID, process.pid, os.WSTOPPED | os.WNOHANG):
                    return "was suspended"
                if time.monotonic() > deadline_s:
                    return f"sent no heartbeat for {self._heartbeat_timeout_s:.0f} s"
        return "stopped"

    def stop(self) -> None:
        self._stopped.set()
        if self._process:
            self._process.kill()  # Safe, because children write only in transactions.
            with suppress(subprocess.TimeoutExpired):
                self._process.wait(0.2)


def send_heartbeat() -> None:
    """Tells the daemon that this child's main loop is running. Does nothing in other processes."""
    if _daemon_socket:
        with suppress(OSError):
            _daemon_socket.send(b".", socket.MSG_DONTWAIT)


def _exit_with_daemon() -> None:
    with suppress(OSError):
        os.read(0, 1)
    os._exit(0)


def initialize_child_process(niceness: int) -> str:
    """Sets up logging and the link to the daemon. Returns the settings line."""
    global _daemon_socket
    os.nice(niceness)
    use_single_arena()
    settings = sys.stdin.buffer.readline().decode()
    if not settings:
        sys.exit()
    _daemon_socket = socket.socket(fileno=os.dup(0))
    threading.Thread(target=_exit_with_daemon, daemon=True).start()
    handler = logging.StreamHandler()
    handler.setFormatter(RedactingFormatter(include_timestamp="JOURNAL_STREAM" not in os.environ))
    logging.basicConfig(level=logging.WARNING, handlers=[handler])
    logging.getLogger("shiftwatch").setLevel(logging.INFO)
    return settings
