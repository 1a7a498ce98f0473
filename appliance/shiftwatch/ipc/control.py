"""Sends commands to a running daemon over a Unix socket that only its owner can access.

A request is one line of JSON, `{"command": ..., ...}`. The response is `{"result": ...}` or
`{"error": message}`.
"""

import json
import os
import socket
import socketserver
import threading
from collections.abc import Callable, Iterator, Mapping
from contextlib import contextmanager, suppress
from pathlib import Path
from typing import Any

from shiftwatch.core.errors import UserError

SOCKET_FILE = "daemon.socket"
MAX_REQUEST_BYTES = 4096
TIMEOUT_S = 15.0


class DaemonNotRunningError(UserError):
    pass


@contextmanager
def _open_socket_address(data_directory: Path) -> Iterator[str]:
    """Refers to the directory by descriptor, because a socket address is limited to 108 bytes."""
    descriptor = os.open(data_directory, os.O_RDONLY)
    try:
        yield f"/proc/self/fd/{descriptor}/{SOCKET_FILE}"
    finally:
        os.close(descriptor)


def send_command(data_directory: Path, command: str, **arguments: str) -> Any:
    """Returns the result. Raises DaemonNotRunningError, or UserError with the daemon's message."""
    try:
        with (
            _open_socket_address(data_directory) as address,
            socket.socket(socket.AF_UNIX) as client,
        ):
            client.settimeout(TIMEOUT_S)
            client.connect(address)
            client.sendall(json.dumps({"command": command, **arguments}).encode() + b"\n")
            with client.makefile("rb") as reader:
                response = json.loads(reader.readline())
    except FileNotFoundError, ConnectionError, json.JSONDecodeError:
        raise DaemonNotRunningError(f"Shiftwatch is not running on {data_directory}") from None
    except TimeoutError, BlockingIOError:
        raise UserError(f"Shiftwatch is running on {data_directory} but does not answer") from None
    if "error" in response:
        raise UserError(response["error"])
    return response["result"]


def is_daemon_running(data_directory: Path) -> bool:
    try:
        return bool(send_command(data_directory, "ping"))
    except DaemonNotRunningError:
        return False


class _ControlServer(socketserver.ThreadingUnixStreamServer):
    daemon_threads = True
    request_queue_size = 64


@contextmanager
def serve_commands(
    data_directory: Path, commands: Mapping[str, Callable[..., object]]
) -> Iterator[None]:
    """Dispatches requests to `commands`, by name. The caller must hold the daemon lock."""
    handlers: dict[str, Callable[..., object]] = {"ping": lambda: True, **commands}

    class RequestHandler(socketserver.StreamRequestHandler):
        timeout = TIMEOUT_S

        def handle(self) -> None:
            try:
                request = json.loads(self.rfile.readline(MAX_REQUEST_BYTES))
                handler = handlers[request.pop("command")]
                response = {"result": handler(**request)}
            except UserError as error:
                response = {"error": str(error)}
            except ValueError, KeyError:
                response = {"error": f"not a known request of at most {MAX_REQUEST_BYTES} bytes"}
            with suppress(ConnectionError):  # The client has timed out.
                self.wfile.write(json.dumps(response).encode() + b"\n")

    path = data_directory / SOCKET_FILE
    path.unlink(missing_ok=True)
    with _open_socket_address(data_directory) as address:
        server = _ControlServer(address, RequestHandler)
    path.chmod(0o600)
    threading.Thread(target=server.serve_forever, name="control", daemon=True).start()
    try:
        yield
    finally:
        path.unlink(missing_ok=True)
        server.shutdown()
        server.server_close()
