"""The daemon's only database writer: a thread that retries until each write is committed."""

import errno
import logging
import sqlite3
import threading
import time
from collections.abc import Callable
from contextlib import suppress
from dataclasses import replace
from functools import partial
from pathlib import Path

from sqlalchemy.exc import DBAPIError, IntegrityError

from shiftwatch.config.schema import Config
from shiftwatch.core.clock import Clock
from shiftwatch.core.commands import SaveEvent, StoreCommand
from shiftwatch.core.data_directory import prepare_data_directory
from shiftwatch.core.errors import UserError
from shiftwatch.core.records import EventRecord
from shiftwatch.store import history
from shiftwatch.store.command_executor import CommandExecutor, EventHook
from shiftwatch.store.database_monitor import DatabaseMonitor
from shiftwatch.store.disk_space import DiskReserve
from shiftwatch.store.recovery import close_interrupted_events
from shiftwatch.store.retention import RetentionManager
from shiftwatch.store.spool import CommandBatch
from shiftwatch.store.sqlite_engine import get_error_code, is_corruption
from shiftwatch.store.write_queue import Operation, WriteJob, WriteQueue

log = logging.getLogger(__name__)

LOCK_TIMEOUT_S = 1.0
RETRY_DELAY_S = 0.25
BLOCKED_AFTER_S = 10.0
EXPIRY_INTERVAL_S = 3600.0
IDLE_INTERVAL_S = 5.0
"""Without jobs, the database file, the disk and the clock are checked at this interval."""
MAX_JOBS_PER_ITERATION = 50
_STORAGE_ERRORS = (DBAPIError, sqlite3.Error, OSError)


class StoreWriter:
    """Callers never wait for the disk. Commands that cannot be committed are spooled."""

    def __init__(self, data_directory: Path, config: Config, clock: Clock) -> None:
        self.config = config
        self.hooks: list[EventHook] = []
        self.recovery_listeners: list[Callable[[], None]] = []
        """Called on the writer thread after it has replaced the database."""
        self.problem: str | None = None
        self.heartbeat_s = time.monotonic()
        self.booted_at = clock.get_boot_time()
        self._directory = data_directory
        self._clock = clock
        self._expire_at_s = 0.0
        self._is_closed = False
        self._thread = threading.Thread(target=self._run_loop, name="store", daemon=True)

        prepare_data_directory(data_directory)
        self._reserve = DiskReserve(data_directory)
        try:
            self._reserve.check_free_space()
            self._monitor = DatabaseMonitor(data_directory, self._update_heartbeat)
            self._queue = WriteQueue(data_directory)
        except (sqlite3.Error, OSError) as error:
            raise UserError(f"cannot use the data directory {data_directory}: {error}") from None
        self.database = self._monitor.database
        self.retention = RetentionManager(self.database)
        self._executor = CommandExecutor(
            data_directory, self._reserve, self.hooks, self.retention.add_clip_bytes
        )

        close_events = partial(close_interrupted_events, data_directory=data_directory)
        with suppress(DBAPIError, OSError), self.database.begin_transaction(0) as connection:
            close_events(connection)
        self.submit_operation(close_events)  # again, in case that failed, and for spooled events
        self.submit_operation(
            partial(history.correct_timestamps, boot_id=clock.boot_id, booted_at=self.booted_at)
        )
        self._submit_recovery_events()

    @property
    def is_blocked(self) -> bool:
        """Whether writes are queued and none has been committed for BLOCKED_AFTER_S."""
        return self._queue.head_wait_s > BLOCKED_AFTER_S

    def start(self) -> None:
        """Call once `hooks` is complete."""
        self._thread.start()

    def submit_operation(self, operation: Operation) -> None:
        """Runs `operation` in its own transaction, in order. It is lost if the daemon stops."""
        self._queue.put_operation(operation)

    def submit_commands(self, *commands: StoreCommand) -> None:
        """Applies `commands` in one transaction. If the queue is full, their media is dropped."""
        self._queue.put_batch(CommandBatch(commands, self._clock.boot_id, self.booted_at))

    def wait_until_flushed(self, timeout_s: float) -> bool:
        """Returns whether every submitted write was committed within `timeout_s`."""
        return self._queue.wait_until_empty(timeout_s)

    def close(self, timeout_s: float) -> bool:
        """Spools what is not committed within `timeout_s`. Returns False if commands were lost."""
        self.wait_until_flushed(timeout_s)
        self._is_closed = True
        self.submit_operation(lambda _: None)  # wakes the thread
        if self._thread.is_alive():
            self._thread.join(LOCK_TIMEOUT_S + RETRY_DELAY_S)
        if not self._thread.is_alive():
            self._monitor.close()
        try:
            if spooled_count := self._queue.spool_batches():
                log.warning("%d writes are spooled until the next start", spooled_count)
        except OSError as error:
            log.error("queued writes are lost, because they cannot be spooled: %s", error)
            return False
        return not self._queue.dropped_count

    def _update_heartbeat(self) -> None:
        self.heartbeat_s = time.monotonic()

    def _run_loop(self) -> None:
        while not self._is_closed:
            self._update_heartbeat()
            try:
                self._recover_database()
                self._reserve.check_free_space()
                self._correct_clock_step()
                self._run_queued_jobs()
                has_more_work = not self._is_closed and self._run_maintenance()
                if not has_more_work and not self._is_closed:
                    self._set_problem(self._describe_space_problem())
                    self._queue.wait_for_job(IDLE_INTERVAL_S)
            except (*_STORAGE_ERRORS, UserError) as error:
                self._handle_storage_error(error)
                time.sleep(RETRY_DELAY_S)
            except Exception:  # this loop supervises the thread
                log.exception("the store writer failed")
                time.sleep(RETRY_DELAY_S)

    def _run_queued_jobs(self) -> None:
        """A job that fails with a storage error stays first in the queue, and is retried."""
        for _ in range(min(len(self._queue), MAX_JOBS_PER_ITERATION)):
            if self._is_closed:
                return
            try:
                self._run_job(self._queue.peek_job())
            except IntegrityError as error:
                log.error("a write violates a constraint, and is skipped: %s", error.orig)
            except _STORAGE_ERRORS:
                raise
            except Exception:  # the writer continues without a job that can never succeed
                log.exception("a write failed, and is skipped")
            self._queue.remove_job()

    def _run_job(self, job: WriteJob) -> None:
        new_events = []
        with self.database.begin_transaction(LOCK_TIMEOUT_S) as connection:
            if isinstance(job.payload, CommandBatch):
                batch = job.payload
                if batch.boot_id == self._clock.boot_id:  # the clock may have stepped since
                    batch = replace(batch, booted_at=self.booted_at)
                new_events = self._executor.execute_batch(connection, batch, self.config.site)
            else:
                job.payload(connection)
        for event in new_events:
            log.info("%s: %s (event %s)", event.camera or "device", event.reason, event.id)

    def _run_maintenance(self) -> bool:
        """Runs one short step of retention or salvage. Returns whether more work remains."""
        limits = self.config.retention
        if self.retention.enforce_size_limits(limits):
            return True
        if self._monitor.salvages and not self._reserve.is_disk_full:
            self._monitor.continue_salvage()
            self.retention.invalidate_clip_total()
            return True
        if self._clock.get_uptime_s() >= self._expire_at_s:
            if self.retention.expire_events(limits, self._clock.get_unix_time()):
                return True
            self._expire_at_s = self._clock.get_uptime_s() + EXPIRY_INTERVAL_S
            self.retention.invalidate_clip_total()  # `scan` may have added clips
        return False

    def _recover_database(self) -> None:
        if not self._monitor.recover_if_necessary():
            return
        self.retention.invalidate_clip_total()
        self._submit_recovery_events()
        for listener in self.recovery_listeners:
            listener()
        with self.database.open_connection() as connection:
            self._executor.end_deleted_clips(connection)

    def _submit_recovery_events(self) -> None:
        now_s = self._clock.get_uptime_s()
        for reason in self._monitor.unreported_reasons:
            event = EventRecord("", "offline", "database", reason, now_s, now_s, ongoing=False)
            self.submit_commands(SaveEvent(event))
        self._monitor.unreported_reasons.clear()

    def _correct_clock_step(self) -> None:
        booted_at = self._clock.get_boot_time()
        step_s = booted_at - self.booted_at
        if abs(step_s) > history.MIN_CLOCK_STEP_S:
            with self.database.begin_transaction(LOCK_TIMEOUT_S) as connection:
                event_count = history.correct_timestamps(connection, self._clock.boot_id, booted_at)
            self.booted_at = booted_at
            log.info("the clock stepped by %+.0f s; %d events got new times", step_s, event_count)

    def _describe_space_problem(self) -> str | None:
        if self._reserve.is_disk_full:
            return "the disk is full, so events are kept without pictures. Free some space"
        if limit_keys := list(self.retention.measure_excess_bytes(self.config.retention)):
            return (
                f"the retention limit cannot be met by deleting unpinned media: `{limit_keys[0]}`"
            )
        return None

    def _set_problem(self, problem: str | None) -> None:
        if problem == self.problem:
            return
        self.problem = problem
        if problem:
            log.error(problem)
        else:
            log.info("the store works again")

    def _handle_storage_error(self, error: Exception) -> None:
        if is_corruption(error):
            self._monitor.report_damage()
        cause = error.orig if isinstance(error, DBAPIError) else error
        is_disk_full = getattr(error, "errno", None) == errno.ENOSPC
        is_disk_full |= get_error_code(error) == sqlite3.SQLITE_FULL
        if self._reserve.is_disk_full and is_disk_full:
            self._set_problem("the disk is full, so events cannot be stored. Free some space")
        else:
            self._set_problem(f"cannot write to {self._directory}: {cause}")
        if not is_disk_full:
            with suppress(OSError):
                self._queue.spool_batches()  # in case the process is killed before the retry
            return
        with suppress(*_STORAGE_ERRORS):
            self._reserve.release()
            with self.database.open_connection() as connection:
                connection.exec_driver_sql("PRAGMA busy_timeout = 0")
                connection.exec_driver_sql("PRAGMA wal_checkpoint(TRUNCATE)")
            self.retention.enforce_size_limits(self.config.retention)
