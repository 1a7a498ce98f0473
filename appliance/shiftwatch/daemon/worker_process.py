"""A supervised worker process, as seen from the daemon."""

import logging
import socket
import threading
from collections.abc import Callable, Collection, Mapping
from contextlib import closing, suppress
from typing import Any

from shiftwatch.core.clock import Clock
from shiftwatch.core.commands import CommandSink
from shiftwatch.core.errors import UserError
from shiftwatch.daemon.shared_backend import StreamServer
from shiftwatch.daemon.worker_ledger import CRASH_DETAIL, WorkerLedger
from shiftwatch.ipc.child_process import ChildProcess
from shiftwatch.ipc.rpc import PeerLostError, RpcPeer
from shiftwatch.worker.assignment import CameraAction, CameraAssignment
from shiftwatch.worker.backend_pool import BackendPool
from shiftwatch.worker.camera_status import build_idle_status
from shiftwatch.worker.context import StoreReader

log = logging.getLogger(__name__)

HEARTBEAT_TIMEOUT_S, CALL_TIMEOUT_S, START_TIMEOUT_S = 30.0, 30.0, 180.0


class WorkerProcess:
    """Implements `Host`. A new process gets the latest assignments as soon as it connects."""

    def __init__(
        self,
        sink: CommandSink,
        reader: StoreReader,
        clock: Clock,
        backends: BackendPool,
        shares_backend: bool,
    ) -> None:
        self._reader, self._clock, self._backends = reader, clock, backends
        self._ledger = WorkerLedger(sink, clock)
        self._assignments: Mapping[str, CameraAssignment] = {}
        self._assignment_lock = threading.Lock()
        self._peer: RpcPeer | None = None
        self._has_connected = threading.Event()
        self._is_closed = False
        self._rendezvous, self._child_end = socket.socketpair()
        descriptor = self._child_end.fileno()
        self._child = ChildProcess(
            "a worker process",
            ["shiftwatch.worker", str(descriptor)],
            "remote" if shares_backend else "cpu",
            lambda: None,
            HEARTBEAT_TIMEOUT_S,
            [descriptor],
        )
        threading.Thread(target=self._serve_processes, name="worker", daemon=True).start()

    def apply_assignments(self, assignments: Mapping[str, CameraAssignment]) -> None:
        if not self._has_connected.wait(START_TIMEOUT_S):
            raise UserError("a worker process does not start; the log has the details")
        with self._assignment_lock:
            self._assignments = assignments
            self._call_worker("apply_assignments", assignments, timeout_s=START_TIMEOUT_S)

    def stop_cameras(self, keep: Collection[str]) -> None:
        with self._assignment_lock:
            self._assignments = {
                name: item for name, item in self._assignments.items() if name in keep
            }
            self._call_worker("stop_cameras", list(keep))

    def run_action(self, camera: str, action: CameraAction) -> Any:
        if not (peer := self._peer):
            raise UserError(f"{camera}: {CRASH_DETAIL}")
        return peer.call_method("run_action", camera, action, timeout_s=CALL_TIMEOUT_S)

    def submit_deferred_writes(self) -> None:
        self._call_worker("submit_deferred_writes")

    def list_statuses(self) -> list[dict[str, Any]]:
        statuses = {status["name"]: status for status in self._call_worker("list_statuses") or ()}
        return [
            statuses.get(name)
            or build_idle_status(name, item.config, item.withhold_images, "offline", CRASH_DETAIL)
            for name, item in self._assignments.items()
        ]

    def describe_backends(self) -> list[str]:
        return list(self._call_worker("describe_backends") or ())

    def is_stalled(self) -> bool:
        """A stalled worker sends no heartbeat, and is replaced without the daemon."""
        return False

    def update_outages(self) -> None:
        self._ledger.update_outages(self._assignments)

    def close(self) -> None:
        self._is_closed = True
        self.stop_cameras(keep=())
        self._child.stop()
        self._rendezvous.shutdown(socket.SHUT_RDWR)

    def _call_worker(self, name: str, *arguments: object, timeout_s: float = CALL_TIMEOUT_S) -> Any:
        """Returns None while there is no process."""
        with suppress(PeerLostError):
            return self._peer and self._peer.call_method(name, *arguments, timeout_s=timeout_s)

    def _resend_assignments(self, peer: RpcPeer) -> None:
        try:
            with self._assignment_lock:
                self._call_worker("apply_assignments", self._assignments, timeout_s=START_TIMEOUT_S)
        except UserError as error:
            log.error("a worker process cannot start its cameras: %s", error)
            peer.close()

    def _serve_processes(self) -> None:
        with self._rendezvous, self._child_end:
            flags = socket.MSG_CMSG_CLOEXEC
            while descriptors := socket.recv_fds(self._rendezvous, 1, 1, flags)[1]:
                with closing(StreamServer(self._backends)) as streams:
                    handlers: dict[str, Callable[..., object]] = {
                        **streams.list_handlers(),
                        "submit_commands": self._ledger.submit_commands,
                        "load_baseline": self._reader.load_baseline,
                        "find_latest_real_event": self._reader.find_latest_real_event,
                    }
                    peer = self._peer = RpcPeer(socket.socket(fileno=descriptors[0]), handlers)
                    threading.Thread(
                        target=self._resend_assignments, args=[peer], daemon=True
                    ).start()
                    self._has_connected.set()
                    peer.serve_messages()
                    self._peer = None
                if not self._is_closed:
                    failed_s = self._clock.get_uptime_s() - self._child.heartbeat_age_s
                    self._ledger.record_crash(self._assignments, failed_s)
