"""A worker process's proxies for the daemon's store and for its GPU backend."""

from pathlib import Path
from typing import Any

from shiftwatch.core.arrays import Float32Array
from shiftwatch.core.commands import StoreCommand
from shiftwatch.core.records import EventKind, generate_id
from shiftwatch.inference.bundle import Bundle, ModelName
from shiftwatch.ipc.rpc import RpcPeer

TIMEOUT_S = 120.0


class RemoteStore:
    """Implements `CommandSink` and `StoreReader`."""

    def __init__(self, peer: RpcPeer) -> None:
        self._peer = peer

    def submit_commands(self, *commands: StoreCommand) -> None:
        self._peer.send_notification("submit_commands", *commands)

    def load_baseline(self, camera: str, weights_digest: str) -> Any:
        return self._peer.call_method("load_baseline", camera, weights_digest, timeout_s=TIMEOUT_S)

    def find_latest_real_event(self, camera: str, kind: EventKind) -> Any:
        return self._peer.call_method("find_latest_real_event", camera, kind, timeout_s=TIMEOUT_S)


class _RemoteStream:
    def __init__(self, peer: RpcPeer, directory: Path, digest: str, model: ModelName) -> None:
        self._peer, self._id = peer, generate_id()
        peer.call_method("open_stream", self._id, directory, digest, model, timeout_s=TIMEOUT_S)

    def step(self, frame: Float32Array) -> Float32Array:
        output: Float32Array = self._peer.call_method(
            "step_stream", self._id, frame, timeout_s=TIMEOUT_S
        )
        return output

    def close(self) -> None:
        self._peer.call_method("close_stream", self._id, timeout_s=TIMEOUT_S)


class RemoteBackend:
    """Runs on the daemon's backend, so that all workers share one TensorRT process."""

    def __init__(self, peer: RpcPeer, bundle: Bundle) -> None:
        self._peer, self.bundle = peer, bundle

    @property
    def description(self) -> str:
        key = self.bundle.directory, self.bundle.digest
        return str(self._peer.call_method("describe_backend", *key, timeout_s=TIMEOUT_S))

    def open_stream(self, model: ModelName) -> _RemoteStream:
        return _RemoteStream(self._peer, self.bundle.directory, self.bundle.digest, model)

    def close(self) -> None:
        pass
