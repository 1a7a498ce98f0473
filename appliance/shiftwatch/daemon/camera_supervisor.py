"""Distributes cameras over worker processes, and keeps them in line with the configuration."""

import logging
from collections import Counter
from collections.abc import Mapping
from concurrent.futures import ThreadPoolExecutor
from typing import Any

from shiftwatch.core.clock import Clock
from shiftwatch.core.commands import CommandSink
from shiftwatch.core.errors import UserError
from shiftwatch.daemon.store_reader import DatabaseReader
from shiftwatch.daemon.worker_process import WorkerProcess
from shiftwatch.store import settings
from shiftwatch.store.writer import StoreWriter
from shiftwatch.worker.assignment import CameraAction, CameraAssignment, Host
from shiftwatch.worker.backend_pool import BackendPool
from shiftwatch.worker.context import WorkerContext

log = logging.getLogger(__name__)

FLUSH_TIMEOUT_S = 10.0


class CameraSupervisor:
    """A camera stays in its host. A lone camera runs in the daemon, which saves a process."""

    def __init__(
        self,
        writer: StoreWriter,
        sink: CommandSink,
        clock: Clock,
        backends: BackendPool,
        shares_backend: bool,
        max_host_count: int,
    ) -> None:
        """Unless `shares_backend`, each worker process runs the networks on its own core."""
        self._writer, self._sink, self._clock = writer, sink, clock
        self._backends, self._shares_backend = backends, shares_backend
        self._max_host_count = max_host_count
        self._assignments: Mapping[str, CameraAssignment] = {}
        # Both are replaced and never mutated, so other threads may iterate over them.
        self._hosts: list[Host] = []
        self._hosts_by_camera: dict[str, Host] = {}

    def apply_assignments(
        self, assignments: Mapping[str, CameraAssignment], previous_names: Mapping[str, str]
    ) -> None:
        """`previous_names` holds the previous name of each renamed camera, by its new name."""
        kept = {
            name: host
            for name, host in self._hosts_by_camera.items()
            if name in assignments and name not in previous_names
        }
        for name in kept:
            if set(assignments[name].config.privacy) - set(self._assignments[name].config.privacy):
                log.warning(
                    "%s: the new privacy mask does not change events already stored. "
                    "`shiftwatch cameras apply-masks` does",
                    name,
                )
        self._assignments, self._hosts_by_camera = assignments, kept
        for host in self._hosts:
            host.stop_cameras(keep=list(kept))
        if previous_names:
            self._copy_baselines(previous_names)
        self._assign_new_cameras()
        # One host's start or failure must not delay another's masks.
        with ThreadPoolExecutor() as executor:
            list(executor.map(self._update_host, self._hosts))
        self._backends.close(keep=[item.bundle_digest for item in assignments.values()])

    def run_action(self, camera: str, action: CameraAction) -> Any:
        if host := self._hosts_by_camera.get(camera):
            return host.run_action(camera, action)
        raise UserError(f"no camera named '{camera}' is being watched")

    def list_statuses(self) -> list[dict[str, Any]]:
        statuses = {
            status["name"]: status for host in self._hosts for status in host.list_statuses()
        }
        return [statuses[name] for name in self._assignments if name in statuses]

    def describe_backends(self) -> str:
        descriptions = [text for host in self._hosts for text in host.describe_backends()]
        # A worker's description lacks the remark on why no GPU is used.
        return (
            "; ".join({text.partition(" (")[0]: text for text in descriptions[::-1]}.values())
            or "no model loaded"
        )

    def submit_deferred_writes(self) -> None:
        for host in self._hosts:
            host.submit_deferred_writes()

    def is_stalled(self) -> bool:
        return any(host.is_stalled() for host in self._hosts)

    def update_outages(self) -> None:
        for host in self._hosts:
            if isinstance(host, WorkerProcess):
                host.update_outages()

    def close(self) -> None:
        with ThreadPoolExecutor() as executor:
            list(executor.map(lambda host: host.close(), self._hosts))

    def _copy_baselines(self, previous_names: Mapping[str, str]) -> None:
        for name, previous_name in previous_names.items():
            log.info("%s: continuing with the settings and baseline of '%s'", name, previous_name)
        self._writer.submit_operation(
            lambda connection: settings.copy_baselines(connection, previous_names)
        )
        self._writer.wait_until_flushed(FLUSH_TIMEOUT_S)  # New runners read these baselines.

    def _assign_new_cameras(self) -> None:
        hosts_by_camera = dict(self._hosts_by_camera)
        for name in self._assignments:
            if name not in hosts_by_camera:
                counts = Counter(hosts_by_camera.values())
                if (
                    all(counts[host] for host in self._hosts)
                    and len(self._hosts) < self._max_host_count
                ):
                    self._hosts = [*self._hosts, self._create_host()]
                hosts_by_camera[name] = min(self._hosts, key=counts.__getitem__)
        self._hosts_by_camera = hosts_by_camera

    def _create_host(self) -> Host:
        reader = DatabaseReader(self._writer)
        if len(self._assignments) > 1 and self._max_host_count > 1:
            return WorkerProcess(
                self._sink, reader, self._clock, self._backends, self._shares_backend
            )
        from shiftwatch.worker.host import CameraHost  # a daemon with workers loads no video code

        context = WorkerContext(self._sink, reader, self._clock, ThreadPoolExecutor(1, "analysis"))
        return CameraHost(context, self._backends)

    def _update_host(self, host: Host) -> None:
        host.apply_assignments(
            {
                name: self._assignments[name]
                for name, owner in self._hosts_by_camera.items()
                if owner is host
            }
        )
