"""The daemon: wires cameras, store and alerts together, and applies configuration changes."""

import base64
import logging
import os
import threading
import time
from collections.abc import Callable, Iterable
from contextlib import AbstractContextManager, ExitStack, closing, suppress
from functools import partial
from pathlib import Path
from typing import Any, Self

from sqlalchemy import Connection

from shiftwatch.alerts.dispatcher import AlertDispatcher
from shiftwatch.alerts.factory import validate_receivers
from shiftwatch.config.page_sections import describe_item, list_items
from shiftwatch.config.schema import Config
from shiftwatch.config.stored import resolve_config
from shiftwatch.core import board
from shiftwatch.core.clock import Clock
from shiftwatch.core.data_directory import acquire_daemon_lock, prepare_data_directory
from shiftwatch.daemon.camera_supervisor import FLUSH_TIMEOUT_S, CameraSupervisor
from shiftwatch.daemon.settings_tracker import SettingsTracker
from shiftwatch.daemon.systemd import notify_systemd
from shiftwatch.inference.backend import Backend
from shiftwatch.inference.bundle import Bundle, load_bundle
from shiftwatch.ipc.control import SOCKET_FILE, serve_commands
from shiftwatch.store import history, settings
from shiftwatch.store.arming import get_arming
from shiftwatch.store.audit import record_action
from shiftwatch.store.writer import StoreWriter
from shiftwatch.worker.assignment import CameraAssignment
from shiftwatch.worker.backend_pool import BackendPool

log = logging.getLogger(__name__)

BATCH_INTERVAL_S, STOP_TIMEOUT_S = 300.0, 2.0
MAX_WORKER_COUNT = 8
"""Each takes over 100 MB, and this many can analyse the most cameras that are allowed."""
STALL_TIMEOUT_S = 60.0
"""If a thread's heartbeat is older than this, the systemd watchdog is no longer notified."""

type Extension = Callable[[Daemon], AbstractContextManager[object]]
"""Is entered before the cameras start, and exited after they stop."""


class Daemon:
    """Use it as a context manager, and call `tick` about once a second."""

    def __init__(
        self,
        data_directory: Path,
        load_config: Callable[[], Config],
        clock: Clock,
        extensions: Iterable[Extension] = (),
        max_worker_count: int = MAX_WORKER_COUNT,
    ) -> None:
        """With a `max_worker_count` of 1, all cameras run in this process and use `clock`."""
        self.data_directory = data_directory
        self.clock = clock
        self.config = load_config()
        """The configuration file's values, without stored settings."""
        self.reload_listeners: list[Callable[[Config], None]] = []
        self.status_providers: list[Callable[[], dict[str, Any]]] = []
        self.has_lost_writes = False
        self._load_config = load_config
        self._extensions = extensions
        self._config_lock = threading.Lock()
        self._max_worker_count = min(max_worker_count, os.process_cpu_count() or 1)
        self._bundle_digests: dict[Path | None, str] = {}
        self.effective_config = self.config
        """With the stored settings."""
        self._withheld_cameras: list[str] = []
        self._last_batch_s = clock.get_uptime_s()

    def __enter__(self) -> Self:
        validate_receivers(self.config.alerts)
        bundle_digests = _load_bundle_digests(self.config)  # Fails before anything is stored.
        prepare_data_directory(self.data_directory)
        self._settings = SettingsTracker(self.data_directory)
        with ExitStack() as stack:
            self._lock_stack = stack.enter_context(ExitStack())
            self._lock_stack.enter_context(acquire_daemon_lock(self.data_directory))
            backend_name = self.config.backend
            self._shares_backend = backend_name != "cpu" and (
                backend_name != "auto" or board.may_have_gpu()
            )
            self._backend_pool = BackendPool(
                partial(_open_backend, backend_name, self.data_directory)
            )
            stack.enter_context(closing(self._backend_pool))
            self._open_shared_backends(self.config, bundle_digests)
            self.writer = StoreWriter(self.data_directory, self.config, self.clock)
            self.writer.recovery_listeners.append(self._register_cameras)
            self._alerts = stack.enter_context(closing(AlertDispatcher(self.writer, self.config)))
            self._cameras = CameraSupervisor(
                self.writer,
                self._alerts,
                self.clock,
                self._backend_pool,
                self._shares_backend,
                self._max_worker_count,
            )
            for extension in self._extensions:
                stack.enter_context(extension(self))
            self.writer.start()
            stack.callback(self._stop)
            self._apply_config(self.config, bundle_digests)
            self._control_stack = stack.enter_context(ExitStack())
            self._start_control_server()
            self._stack = stack.pop_all()
        log.info(
            "watching %d camera(s) with %s; data in %s",
            len(self.effective_config.cameras),
            self._cameras.describe_backends(),
            self.data_directory,
        )
        if not self.effective_config.cameras:
            log.info("add a camera on the review page, or in the file of --config")
        notify_systemd("READY=1")
        return self

    def __exit__(self, *_: object) -> None:
        notify_systemd("STOPPING=1")
        self._stack.close()

    @property
    def is_stalled(self) -> bool:
        """Whether a thread has stopped making progress. An offline camera does not count."""
        is_writer_stalled = time.monotonic() - self.writer.heartbeat_s > STALL_TIMEOUT_S
        return is_writer_stalled or self._cameras.is_stalled()

    @property
    def is_healthy(self) -> bool:
        return not self.is_stalled and not self.writer.is_blocked

    def tick(self) -> None:
        if not self.is_stalled:
            notify_systemd("WATCHDOG=1")
        self._alerts.send_overdue_alerts()
        self._cameras.update_outages()
        self._alerts.enqueue_due_summaries(self.clock.get_unix_time())
        self._alerts.publish_statuses(self.list_camera_statuses)
        self._restore_deleted_files()
        if self.clock.get_uptime_s() - self._last_batch_s >= BATCH_INTERVAL_S:
            self._submit_batch()

    def list_camera_statuses(self) -> list[dict[str, Any]]:
        return [
            {**status, **get_arming(self.data_directory, status["name"])}
            for status in self._cameras.list_statuses()
        ]

    def get_status(self) -> dict[str, Any]:
        status = {
            "running": True,
            "healthy": self.is_healthy,
            "site": self.config.site,
            "backend": self._cameras.describe_backends(),
            "problem": "; ".join(self._list_problems()) or None,
            "cameras": self.list_camera_statuses(),
        }
        for get_extension_status in self.status_providers:
            status |= get_extension_status()
        return status

    def reload_config(self) -> None:
        """Reads the configuration again. If it is invalid, raises UserError and changes nothing."""
        with self._config_lock:
            config = self._load_config()
            validate_receivers(config.alerts)
            bundle_digests = _load_bundle_digests(config)
            self._open_shared_backends(config, bundle_digests)
            if config.backend != self.config.backend:
                log.warning("the new `backend` takes effect at the next start")
            self._apply_config(config, bundle_digests)
            for listener in self.reload_listeners:
                listener(config)
            self._alerts.restart_gone_senders()
            record_action(self.data_directory, "the service", "reloaded configuration")
            log.info("the configuration was reloaded")

    def apply_stored_settings(self) -> None:
        """Reads no configuration file or bundle, so an error in one cannot delay a mask."""
        with self._config_lock:
            self._apply_config(self.config, self._bundle_digests)

    def _open_shared_backends(self, config: Config, bundle_digests: dict[Path | None, str]) -> None:
        """A GPU that cannot be used then fails before any camera is changed."""
        for directory in config.bundle_directories if self._shares_backend else ():
            self._backend_pool.get_backend(directory, bundle_digests[directory])

    def _apply_config(self, file_config: Config, bundle_digests: dict[Path | None, str]) -> None:
        previous_names = self._settings.load_for_config(file_config)
        stored = self._settings.stored
        config = resolve_config(file_config, stored)
        self.config, self._bundle_digests = file_config, bundle_digests
        self.effective_config = self.writer.config = config
        withheld_cameras = [name for name in config.cameras if stored.is_withheld(name)]
        if withheld_cameras and withheld_cameras != self._withheld_cameras:
            log.error("%s", _describe_withheld_cameras(withheld_cameras))
        self._register_cameras()
        self._alerts.apply_config(config, withheld_cameras)
        self._withheld_cameras = withheld_cameras
        assignments = {}
        for name, camera in config.cameras.items():
            directory = config.get_bundle_directory(name)
            assignments[name] = CameraAssignment(
                camera, directory, bundle_digests[directory], name in withheld_cameras
            )
        self._cameras.apply_assignments(assignments, previous_names)

    def _register_cameras(self) -> None:
        def register_cameras(connection: Connection) -> None:
            history.register_cameras(connection, self.effective_config.cameras)
            settings.copy_overrides_to_database(connection, self.data_directory)

        self.writer.submit_operation(register_cameras)

    def _list_problems(self) -> list[str]:
        problems = [self.writer.problem] if self.writer.problem else []
        if self._withheld_cameras:
            problems.append(_describe_withheld_cameras(self._withheld_cameras))
        for name, camera in self.effective_config.cameras.items():
            for rule in (
                self._settings.stored.get_overrides(name).get("rules", {}).keys() - camera.rules
            ):
                problems.append(
                    f"the rule '{rule}' of {name} is off, because its zone or line is gone"
                )
        for receiver in self._alerts.list_gone_receivers():
            problems.append(f"alerts for {receiver} are stopped, because it answered 410 Gone")
        return problems

    def _start_control_server(self) -> None:
        run_action = self._cameras.run_action
        commands: dict[str, Callable[..., object]] = {
            "status": self.get_status,
            "reload": self.reload_config,
            "apply_settings": self.apply_stored_settings,
            "describe_file": self._describe_file,
            "flush": self._flush_writes,
            "snapshot": self._encode_snapshot,
            "save_baseline": self._save_baseline,
            "adopt_baseline": lambda camera: run_action(camera, "reload_baseline"),
            "relearn": lambda camera: run_action(camera, "reset_baseline"),
            "accept_view": lambda camera: run_action(camera, "accept_view"),
            "undo_adaptation": lambda camera: run_action(camera, "undo_adaptation"),
        }
        self._control_stack.enter_context(serve_commands(self.data_directory, commands))

    def _restore_deleted_files(self) -> None:
        """Recreates the settings file, the lock and the socket if the directory was emptied."""
        if self._config_lock.acquire(blocking=False):
            try:
                self._settings.repair_file(self.config)
            finally:
                self._config_lock.release()
        if not (self.data_directory / SOCKET_FILE).exists():
            with suppress(OSError):  # The store writer reports a missing or full directory.
                self._control_stack.close()
                self._lock_stack.close()
                self._lock_stack.enter_context(acquire_daemon_lock(self.data_directory))
                self._start_control_server()

    def _describe_file(self) -> dict[str, dict[str, Any]]:
        return {
            section: {name: describe_item(item) for name, item in items.items()}
            for section, items in list_items(self.config).items()
        }

    def _encode_snapshot(self, camera: str) -> str:
        jpeg = self._cameras.run_action(camera, "render_snapshot")
        return base64.b64encode(jpeg or b"").decode()

    def _save_baseline(self, camera: str) -> None:
        self._cameras.run_action(camera, "save_baseline")
        self.writer.wait_until_flushed(FLUSH_TIMEOUT_S)

    def _flush_writes(self) -> None:
        self._submit_batch()
        self.writer.wait_until_flushed(FLUSH_TIMEOUT_S)

    def _submit_batch(self) -> None:
        """Commits the deferred writes of all cameras together, to limit flash wear."""
        now_s = self.clock.get_uptime_s()
        elapsed_s = now_s - self._last_batch_s
        self._last_batch_s = now_s
        self._cameras.submit_deferred_writes()
        self.writer.submit_operation(
            lambda connection: history.add_running_time(connection, elapsed_s)
        )

    def _stop(self) -> None:
        self._cameras.close()
        self._submit_batch()
        self.has_lost_writes = not self.writer.close(STOP_TIMEOUT_S)


def _load_bundle_digests(config: Config) -> dict[Path | None, str]:
    """Includes the site's bundle, which cameras that are added on the page use."""
    directories = {config.models, *config.bundle_directories}
    return {directory: load_bundle(directory).digest for directory in directories}


def _open_backend(choice: str, data_directory: Path, bundle: Bundle) -> Backend:
    from shiftwatch.inference.selection import open_backend  # workers on the CPU have their own

    return open_backend(bundle, choice, data_directory, build=True)


def _describe_withheld_cameras(names: list[str]) -> str:
    return (
        f"privacy masks may have been lost, so images are withheld for {', '.join(names)}. "
        "Check the masks, then run `shiftwatch cameras confirm-masks NAME`"
    )
