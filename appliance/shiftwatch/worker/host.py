"""The cameras of one process."""

import time
from collections.abc import Collection, Mapping
from typing import Any

from shiftwatch.worker.assignment import CameraAction, CameraAssignment
from shiftwatch.worker.backend_pool import BackendPool
from shiftwatch.worker.camera_runner import CameraRunner
from shiftwatch.worker.context import WorkerContext

START_INTERVAL_S = 0.2
"""Starts are staggered, because each costs as much CPU time as a second of analysis."""
STOP_TIMEOUT_S, STALL_TIMEOUT_S = 2.0, 60.0


class CameraHost:
    """Implements `Host`."""

    def __init__(self, context: WorkerContext, backends: BackendPool) -> None:
        self._context, self._backends = context, backends
        self._runners: dict[str, CameraRunner] = {}
        """Replaced and never mutated, so other threads may iterate over it."""

    def apply_assignments(self, assignments: Mapping[str, CameraAssignment]) -> None:
        start_delay_s = 0.0
        # Running cameras come first, so that no failure to start another can delay their masks.
        for name in sorted(assignments, key=lambda name: name not in self._runners):
            assignment = assignments[name]
            backend = self._backends.get_backend(
                assignment.bundle_directory, assignment.bundle_digest
            )
            if runner := self._runners.get(name):
                runner.apply_config(assignment.config, backend, assignment.withhold_images)
                continue
            runner = CameraRunner(
                name,
                assignment.config,
                backend,
                self._context,
                start_delay_s,
                assignment.withhold_images,
            )
            self._runners = {**self._runners, name: runner}
            start_delay_s += START_INTERVAL_S

    def stop_cameras(self, keep: Collection[str]) -> None:
        stopped = [runner for name, runner in self._runners.items() if name not in keep]
        self._runners = {name: runner for name, runner in self._runners.items() if name in keep}
        for runner in stopped:
            runner.stop()
        deadline_s = time.monotonic() + STOP_TIMEOUT_S
        for runner in stopped:
            runner.join(deadline_s - time.monotonic())

    def run_action(self, camera: str, action: CameraAction) -> Any:
        return getattr(self._runners[camera], action)()

    def submit_deferred_writes(self) -> None:
        runners = self._runners.values()
        self._context.sink.submit_commands(
            *(command for runner in runners for command in runner.collect_commands())
        )

    def list_statuses(self) -> list[dict[str, Any]]:
        return [runner.get_status() for runner in self._runners.values()]

    def describe_backends(self) -> list[str]:
        return [runner.backend.description for runner in self._runners.values()]

    def is_stalled(self) -> bool:
        """Whether a thread has stopped making progress. An offline camera does not count."""
        limit_s = time.monotonic() - STALL_TIMEOUT_S
        return any(runner.heartbeat_s < limit_s for runner in self._runners.values())

    def close(self) -> None:
        self.stop_cameras(keep=())
