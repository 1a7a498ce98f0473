"""Starts the TensorRT server and sends it requests. Any error terminates the server."""

import json
import math
import mmap
import os
import signal
import socket
import subprocess
import threading
from contextlib import ExitStack, suppress
from pathlib import Path
from tempfile import TemporaryFile
from typing import Any

import numpy as np

from shiftwatch.core.arrays import Float32Array
from shiftwatch.core.board import get_tensorrt_python
from shiftwatch.core.errors import UserError
from shiftwatch.inference.bundle import Bundle, Shape

STEP_TIMEOUT_S = 10.0
# A Jetson Nano loads almost 1 GB of libraries from its SD card.
LOAD_TIMEOUT_S = 180.0


class TensorRtServerError(UserError):
    """The server has exited, and the state of its streams is lost."""


class TensorRtClient:
    """Thread-safe: requests are serialized. tensorrt_server/__main__.py defines the protocol."""

    def __init__(self, bundle: Bundle) -> None:
        self._lock = threading.RLock()
        self._failure: str | None = None
        graphs = [bundle.get_graph(model) for model in bundle.model_names]
        shapes = [shape for graph in graphs for shape in (graph.frame, graph.output)]
        size_bytes = 4 * max(map(math.prod, shapes))
        with ExitStack() as stack, TemporaryFile(dir="/dev/shm") as memory:
            os.posix_fallocate(
                memory.fileno(), 0, size_bytes
            )  # a full tmpfs would otherwise cause SIGBUS
            self._shared_memory = stack.enter_context(mmap.mmap(memory.fileno(), size_bytes))
            self._output_file = stack.enter_context(TemporaryFile("a+b"))
            self._socket, server_socket = map(stack.enter_context, socket.socketpair())
            self._replies = stack.enter_context(self._socket.makefile("rb"))
            descriptors = server_socket.fileno(), memory.fileno()
            try:
                self._process = subprocess.Popen(
                    [get_tensorrt_python(), "-B", "-m", "tensorrt_server", *map(str, descriptors)],
                    cwd=Path(__file__).parent,
                    # systemd sets no locale, and Python 3.6 then decodes paths as ASCII.
                    env=os.environ | {"LC_ALL": "C.UTF-8"},
                    pass_fds=descriptors,
                    stdin=subprocess.DEVNULL,
                    stdout=self._output_file,
                    stderr=self._output_file,
                )
            except OSError as error:
                raise TensorRtServerError(f"{get_tensorrt_python()}: {error.strerror}") from None
            server_socket.close()
            self._resources = stack.pop_all()
        self.device_info: dict[str, str] = self._send_request(b"", LOAD_TIMEOUT_S)
        """Has the keys gpu, architecture, cuda, tensorrt and python."""

    def call(self, method: str, timeout_s: float | None = None, **arguments: object) -> Any:
        request = json.dumps([method, arguments]).encode() + b"\n"
        return self._send_request(request, timeout_s or STEP_TIMEOUT_S)

    def step_stream(self, stream_id: int, frame: Float32Array, output_shape: Shape) -> Float32Array:
        with self._lock:
            self._raise_if_failed()
            data = np.ascontiguousarray(frame, np.float32).data.cast("B")
            self._shared_memory[: len(data)] = data
            self.call("step_stream", stream_id=stream_id)
            result = np.frombuffer(self._shared_memory[: 4 * math.prod(output_shape)], np.float32)
            if not np.isfinite(result).all():  # an FP16 overflow persists in the recurrent state
                raise self._terminate_server("the engine's output is not a number")
        return result.reshape(output_shape).copy()

    def close(self) -> None:
        self._process.kill()  # before taking the lock, which a blocked call may hold
        self._terminate_server("the server was stopped")

    def _raise_if_failed(self) -> None:
        if self._failure:
            raise TensorRtServerError(self._failure)

    def _send_request(self, request: bytes, timeout_s: float) -> Any:
        with self._lock:
            self._raise_if_failed()
            line = b""
            try:
                self._socket.settimeout(timeout_s)
                with suppress(ConnectionError):  # an error reply may still be readable
                    self._socket.sendall(request)
                with suppress(ConnectionError):
                    line = self._replies.readline()
            except TimeoutError:
                raise self._terminate_server(
                    f"the server did not answer within {timeout_s:g} s"
                ) from None
            if not line.endswith(b"\n"):
                raise self._terminate_server(None)
            reply = json.loads(line)
            if "error" in reply:
                raise self._terminate_server(reply["error"])
            return reply["result"]

    def _terminate_server(self, cause: str | None) -> TensorRtServerError:
        """Returns the error to raise. `cause` is None if the server exited by itself."""
        with self._lock:
            if not self._failure:
                if cause:
                    self._process.kill()
                with suppress(subprocess.TimeoutExpired):  # it may be blocked in the driver
                    self._process.wait(2)
                message = f"{cause or self._describe_exit()} {self._read_last_output_line()}"
                self._failure = " ".join(message.split())
                self._process.kill()
                self._resources.close()
            return TensorRtServerError(self._failure)

    def _describe_exit(self) -> str:
        status = self._process.returncode or 0
        if status < 0:
            return f"the server died: {signal.strsignal(-status)}"
        return f"the server exited with status {status}"

    def _read_last_output_line(self) -> str:
        self._output_file.seek(max(self._output_file.seek(0, os.SEEK_END) - 2000, 0))
        lines = self._output_file.read().decode(errors="replace").strip().splitlines()
        return f"(last output: {lines[-1][:300]})" if lines else ""
