"""Serves one worker's inference streams from the daemon's GPU backend."""

from collections.abc import Callable
from pathlib import Path

from shiftwatch.inference.backend import InferenceStream
from shiftwatch.inference.bundle import ModelName
from shiftwatch.worker.backend_pool import BackendPool


class StreamServer:
    """The counterpart of `worker.remote.RemoteBackend`."""

    def __init__(self, backends: BackendPool) -> None:
        self._backends = backends
        self._streams: dict[str, InferenceStream] = {}

    def list_handlers(self) -> dict[str, Callable[..., object]]:
        return {
            "open_stream": self._open_stream,
            "step_stream": lambda stream_id, frame: self._streams[stream_id].step(frame),
            "close_stream": self._close_stream,
            "describe_backend": lambda *key: self._backends.get_backend(*key).description,
        }

    def close(self) -> None:
        for stream_id in list(self._streams):
            self._close_stream(stream_id)

    def _open_stream(self, stream_id: str, directory: Path, digest: str, model: ModelName) -> None:
        self._streams[stream_id] = self._backends.get_backend(directory, digest).open_stream(model)

    def _close_stream(self, stream_id: str) -> None:
        if stream := self._streams.pop(stream_id, None):
            stream.close()
