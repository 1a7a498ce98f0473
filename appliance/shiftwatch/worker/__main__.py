"""Entry point of a worker process. The argument is a socket on which it sends its RPC channel."""

import gc
import os
import socket
import sys
import threading
import time
from collections.abc import Callable, Mapping
from concurrent.futures import ThreadPoolExecutor
from functools import partial

from shiftwatch.core.clock import Clock
from shiftwatch.inference.backend import Backend
from shiftwatch.inference.bundle import Bundle
from shiftwatch.ipc.child_process import initialize_child_process, send_heartbeat
from shiftwatch.ipc.rpc import RpcPeer
from shiftwatch.worker.assignment import CameraAssignment
from shiftwatch.worker.backend_pool import BackendPool
from shiftwatch.worker.context import WorkerContext
from shiftwatch.worker.host import CameraHost
from shiftwatch.worker.remote import RemoteBackend, RemoteStore

HEARTBEAT_INTERVAL_S = 2.0


def _open_cpu_backend(bundle: Bundle) -> Backend:
    from shiftwatch.inference.onnx_runtime import OnnxRuntimeBackend  # a GPU's worker needs none

    return OnnxRuntimeBackend(bundle)


def _send_heartbeats(host: CameraHost) -> None:
    while True:
        if not host.is_stalled():
            send_heartbeat()
        time.sleep(HEARTBEAT_INTERVAL_S)


def main() -> None:
    has_remote_backend = initialize_child_process(niceness=0).strip() == "remote"
    worker_end, daemon_end = socket.socketpair()
    handlers: dict[str, Callable[..., object]] = {}
    peer = RpcPeer(worker_end, handlers)
    store = RemoteStore(peer)
    backends = BackendPool(
        partial(RemoteBackend, peer) if has_remote_backend else _open_cpu_backend
    )
    # A second thread uses the core while the first waits for the GPU.
    executor = ThreadPoolExecutor(2 if has_remote_backend else 1, "analysis")
    host = CameraHost(WorkerContext(store, store, Clock(), executor), backends)

    def apply_assignments(assignments: Mapping[str, CameraAssignment]) -> None:
        host.apply_assignments(assignments)
        backends.close(keep=[assignment.bundle_digest for assignment in assignments.values()])

    names = (
        "stop_cameras",
        "run_action",
        "submit_deferred_writes",
        "list_statuses",
        "describe_backends",
    )
    handlers |= {name: getattr(host, name) for name in names} | {
        "apply_assignments": apply_assignments
    }
    gc.freeze()
    threading.Thread(target=_send_heartbeats, args=[host], daemon=True).start()
    with daemon_end, socket.socket(fileno=int(sys.argv[1])) as rendezvous:
        socket.send_fds(rendezvous, [b"."], [daemon_end.fileno()])
    peer.serve_messages()
    os._exit(0)  # a reader thread may be blocked inside FFmpeg


if __name__ == "__main__":
    main()
