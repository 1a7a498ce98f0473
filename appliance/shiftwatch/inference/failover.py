"""Runs streams on a fallback backend whenever TensorRT is unavailable."""

import logging
import os
import signal
import subprocess
import sys
import threading
import time
from collections import deque
from contextlib import suppress
from pathlib import Path

from shiftwatch.core.arrays import Float32Array
from shiftwatch.core.errors import UserError
from shiftwatch.core.retry import Backoff
from shiftwatch.inference.backend import Backend, InferenceStream
from shiftwatch.inference.bundle import ModelName
from shiftwatch.inference.tensorrt_backend import (
    EngineNotBuiltError,
    TensorRtBackend,
    open_cached_engines,
)
from shiftwatch.inference.tensorrt_client import TensorRtServerError

log = logging.getLogger(__name__)

# TAR's temporal receptive field. The predictor's state has converged after as many frames.
REPLAY_FRAMES = 36
PING_INTERVAL_S = 5.0
MIN_RETRY_DELAY_S, MAX_RETRY_DELAY_S = 2.0, 600.0


class _FailoverStream:
    """Replays its recent frames after a backend switch, since zero states would raise an alarm."""

    def __init__(self, failover: FailoverBackend, model: ModelName) -> None:
        self._failover, self._model = failover, model
        is_stateful = bool(failover.bundle.get_graph(model).states)
        self._recent_frames: deque[Float32Array] = deque(maxlen=REPLAY_FRAMES * is_stateful)
        self._backend: Backend | None = None
        self._stream: InferenceStream | None = None

    def step(self, frame: Float32Array) -> Float32Array:
        while True:
            backend = self._failover.active
            try:
                output = self._switch_backend(backend).step(frame)
            except TensorRtServerError as error:
                self._failover.report_failure(backend, error)
            else:
                self._recent_frames.append(frame.copy())
                return output

    def _switch_backend(self, backend: Backend) -> InferenceStream:
        if self._stream is None or backend is not self._backend:
            self.close()
            self._backend, self._stream = backend, backend.open_stream(self._model)
            for frame in self._recent_frames:
                self._stream.step(frame)
        return self._stream

    def close(self) -> None:
        if self._stream:
            self._stream.close()
            self._stream = None


class FailoverBackend:
    """Starts TensorRT, and restarts it on failure. With `build`, builds missing engines once."""

    def __init__(self, fallback_backend: Backend, data_directory: Path, build: bool) -> None:
        self.bundle = fallback_backend.bundle
        self._fallback_backend, self._data_directory, self._may_build = (
            fallback_backend,
            data_directory,
            build,
        )
        self._tensorrt_backend: TensorRtBackend | None = None
        self._fallback_cause = "TensorRT is starting"
        self._restart_count = 0
        self._build_failure: str | None = None
        self._build_process: subprocess.Popen[str] | None = None
        self._lock = threading.Lock()
        self._closed, self._failure_event = threading.Event(), threading.Event()

    @property
    def active(self) -> Backend:
        return self._tensorrt_backend or self._fallback_backend

    @property
    def description(self) -> str:
        if not (tensorrt_backend := self._tensorrt_backend):
            return f"{self._fallback_backend.description}; {self._fallback_cause}"
        restart_note = (
            f"; restart {self._restart_count}, after {self._fallback_cause}"
            if self._restart_count
            else ""
        )
        return tensorrt_backend.description + restart_note

    def open_stream(self, model: ModelName) -> _FailoverStream:
        return _FailoverStream(self, model)

    def start_tensorrt(self) -> None:
        """Makes one attempt to start TensorRT. Raises UserError on failure."""
        try:
            backend = open_cached_engines(self.bundle, self._data_directory)
        except EngineNotBuiltError as error:
            if not self._may_build:
                message = f"{error}. Run `shiftwatch build`"
                raise UserError(self._build_failure or message) from None
            self._may_build = False
            log.info("%s. Building them takes some minutes", error)
            self._build_engines()
            backend = open_cached_engines(self.bundle, self._data_directory)
        with self._lock:
            if self._closed.is_set():
                backend.close()
            else:
                self._tensorrt_backend = backend

    def start_supervision(self) -> None:
        threading.Thread(target=self._run_supervision_loop, name="tensorrt", daemon=True).start()

    def report_failure(self, backend: Backend, error: TensorRtServerError) -> None:
        with self._lock:
            if backend is self._tensorrt_backend:
                self.fall_back(f"TensorRT failed: {error}")
                self._tensorrt_backend = None
                self._restart_count += 1
                self._failure_event.set()

    def fall_back(self, cause: str) -> None:
        if (self._tensorrt_backend or cause != self._fallback_cause) and not self._closed.is_set():
            log.warning("%s; running with %s", cause, self._fallback_backend.description)
        self._fallback_cause = cause

    def close(self) -> None:
        with self._lock:
            self._closed.set()
            self._failure_event.set()
            tensorrt_backend, self._tensorrt_backend = self._tensorrt_backend, None
            if self._build_process and self._build_process.poll() is None:
                with suppress(ProcessLookupError):
                    os.killpg(self._build_process.pid, signal.SIGKILL)
        if tensorrt_backend:
            tensorrt_backend.close()
        self._fallback_backend.close()

    def _run_supervision_loop(self) -> None:
        backoff = Backoff(MIN_RETRY_DELAY_S, MAX_RETRY_DELAY_S)
        while not self._closed.is_set():
            started_s = time.monotonic()
            try:
                if not self._tensorrt_backend:
                    self.start_tensorrt()
                    log.info("now running with %s", self.description)
            except (UserError, OSError) as error:
                self.fall_back(str(error))
            self._ping_until_failure()
            if time.monotonic() - started_s > MAX_RETRY_DELAY_S:
                backoff.reset()
            self._closed.wait(backoff.next_delay_s())

    def _ping_until_failure(self) -> None:
        """Detects a dead server even while the scene is static and no stream calls it."""
        while tensorrt_backend := self._tensorrt_backend:
            try:
                tensorrt_backend.client.call("get_device_info")
            except TensorRtServerError as error:
                self.report_failure(tensorrt_backend, error)
            self._failure_event.wait(PING_INTERVAL_S)
            self._failure_event.clear()

    def _build_engines(self) -> None:
        """Runs `shiftwatch build`, since the appliance must not import the export package."""
        options = f"--models={self.bundle.directory}", f"--data={self._data_directory}"
        with self._lock:
            if self._closed.is_set():
                raise UserError("Shiftwatch is stopping")
            build_process = self._build_process = subprocess.Popen(
                [sys.executable, "-m", "shiftwatch", "build", *options],
                stdin=subprocess.DEVNULL,
                stdout=subprocess.DEVNULL,
                stderr=subprocess.PIPE,
                text=True,
                errors="replace",
                start_new_session=True,
            )
        line = ""
        with build_process:
            for line in map(str.strip, build_process.stderr or ()):
                log.info("engines: %s", line)
                self._fallback_cause = f"TensorRT's engines are being built: {line}"
        if build_process.returncode:
            cause = (
                line.removeprefix("Error: ") if build_process.returncode > 0 else "it was killed"
            )
            self._build_failure = f"building TensorRT's engines failed: {cause}"
            raise UserError(self._build_failure)
