"""Runs one live camera: takes frames from its reader, analyses them and records the results."""

import logging
import math
import threading
import time
from collections import deque
from collections.abc import Callable
from contextlib import suppress
from typing import Any

from shiftwatch.config.cameras import CameraConfig
from shiftwatch.config.schedule import is_within_schedule
from shiftwatch.core.clock import format_rfc3339, to_local_datetime
from shiftwatch.core.commands import SaveCounters, StoreCommand
from shiftwatch.core.errors import UserError
from shiftwatch.events.frame_renderer import FrameRenderer
from shiftwatch.events.recorder import EventRecorder
from shiftwatch.inference.backend import Backend
from shiftwatch.inference.bundle import DEFAULT_BUNDLE
from shiftwatch.pipeline import Pipeline
from shiftwatch.scoring.baseline import SETTLED_S, Baseline
from shiftwatch.scoring.results import FrameResult
from shiftwatch.scoring.scorer import LearningMode
from shiftwatch.video.connection import CameraLoginError
from shiftwatch.video.reader import CameraReader
from shiftwatch.video.sampling import RATE_HZ, Frame
from shiftwatch.worker.adaptation_monitor import AdaptationMonitor
from shiftwatch.worker.baseline_checkpointer import BaselineCheckpointer
from shiftwatch.worker.camera_source import CameraSource
from shiftwatch.worker.camera_state import CameraStateTracker
from shiftwatch.worker.camera_status import build_idle_status
from shiftwatch.worker.context import WorkerContext
from shiftwatch.worker.coverage import CoverageRecorder

log = logging.getLogger(__name__)

STATE_INTERVAL_S = 0.5


class CameraRunner:
    """Its methods may be called from any thread."""

    _pipeline: Pipeline

    def __init__(
        self,
        name: str,
        camera_config: CameraConfig,
        backend: Backend,
        context: WorkerContext,
        start_delay_s: float = 0,
        withhold_images: bool = False,
    ) -> None:
        """With `withhold_images`, events have no frames or clips, and there is no snapshot."""
        self.name, self.camera_config, self._context = name, camera_config, context
        self.heartbeat_s = time.monotonic()
        """When the analysis loop last ran, with or without a frame."""
        self.analysed_count = 0
        self._withhold_images, self._is_stopping = withhold_images, False
        self._score, self._state_updated_s = 0.0, -math.inf
        self._lags_s = deque([0.0], maxlen=60 * RATE_HZ)
        self._latest_frame: Frame | None = None
        self._lock = threading.Lock()
        """Guards the pipeline, the recorders and the monitor."""
        self._open_pipeline(backend)
        self._source = CameraSource(name, camera_config, context.clock, start_delay_s)
        self._state_tracker = CameraStateTracker(name)
        self._coverage = CoverageRecorder(name, context.sink, context.clock)
        self._adaptation_monitor = AdaptationMonitor(name, context)
        self._recorder = EventRecorder(
            name, context.sink, self._create_renderer(), self._source.get_packet_buffer
        )
        self._thread = threading.Thread(target=self._run_loop, name=f"analyse {name}", daemon=True)
        self._thread.start()

    @property
    def reader(self) -> CameraReader:
        return self._source.reader

    @property
    def _baseline(self) -> Baseline:
        return self._pipeline.scorer.baseline

    def _run_loop(self) -> None:
        while not self._is_stopping:
            self.heartbeat_s = time.monotonic()
            queue = self._source.frames
            has_items = queue.wait_for_items(timeout_s=1.0)
            with self._lock:
                try:
                    self._update_state()
                    if has_items and queue is self._source.frames:
                        self._analyse_frames(queue.take_batch)
                except Exception:  # restarts this camera's pipeline with the same baseline
                    log.exception("%s: analysis failed, and starts again", self.name)
                    self._state_tracker.failed_s = self._context.clock.get_uptime_s()
                    self._pipeline.close()
                    self._pipeline = self._create_pipeline(self._baseline)
                    time.sleep(1)
        with self._lock:
            self._close_pipeline()
            self._adaptation_monitor.event.close(self._context.clock.get_uptime_s())
        self._context.sink.submit_commands(*self.collect_commands(last=True))

    def _analyse_frames(self, take_frames: Callable[[], list[Frame]]) -> None:
        """Takes frames when the executor is free, so that load makes batches.

        An empty list ends the stream.
        """
        pipeline = self._pipeline

        def analyse_batch() -> tuple[list[Frame], list[FrameResult]]:
            frames = take_frames()
            return frames, pipeline.push_frames(frames) if frames else pipeline.flush_stream()

        frames, results = self._context.executor.submit(analyse_batch).result()
        self._record_results(results)
        self._latest_frame = frames[-1] if frames else None
        self._source.frames.is_idle = pipeline.is_idle
        if frames:
            lag_s = self._context.clock.get_uptime_s() - frames[-1].arrival_s
            self._lags_s.extend([lag_s] * len(frames))
        else:
            self._recorder.close()

    def _record_results(self, results: list[FrameResult]) -> None:
        for result in results:
            self._recorder.record_result(result)
            self._coverage.record_score(result)
            self._score = result.score
        self.analysed_count += len(results)

    def _update_state(self) -> None:
        clock, pipeline = self._context.clock, self._pipeline
        now_s = clock.get_uptime_s()
        if now_s - self._state_updated_s < STATE_INTERVAL_S:
            return
        self._state_updated_s = now_s
        pipeline.time_origin = clock.get_boot_time()
        local_time = to_local_datetime(clock.get_unix_time())
        pipeline.is_within_schedule = is_within_schedule(self.camera_config.schedule, local_time)
        previous_state = self._state_tracker.state
        state = self._state_tracker.update_state(self._source, pipeline, now_s)
        self._coverage.record_state(state.name, state.detail, state.since_s)
        if state.name == "dark" != previous_state.name:
            self._forget_real_tampering()
        has_adapted = self._adaptation_monitor.update(pipeline.scorer)
        if has_adapted or self._baseline is not self._saved_baseline:
            self._save_baseline()
        elif state.name not in ("offline", "connecting"):
            self._checkpointer.save_if_due(self._baseline, now_s)

    def _forget_real_tampering(self) -> None:
        """A covered lens that a user has confirmed must not count as usual darkness."""
        with suppress(UserError):  # the store writer reports an unreadable database
            if ended_at := self._context.reader.find_latest_real_event(self.name, "tamper"):
                self._baseline.darkness.remove_period_at(ended_at)

    def _open_pipeline(self, backend: Backend) -> None:
        self.backend, bundle = backend, backend.bundle
        if bundle.directory != DEFAULT_BUNDLE:
            log.info("%s: using the models in %s", self.name, bundle.directory)
        self._checkpointer = BaselineCheckpointer(self.name, bundle.weights_digest, self._context)
        self._saved_baseline = self._checkpointer.load_if_changed() or Baseline()
        self._pipeline = self._create_pipeline(self._saved_baseline)

    def _create_pipeline(self, baseline: Baseline) -> Pipeline:
        pipeline = Pipeline(self.backend, baseline, self.camera_config, LearningMode.LIVE)
        pipeline.time_origin = self._context.clock.get_boot_time()
        return pipeline

    def _close_pipeline(self) -> None:
        self._recorder.close()
        self._save_baseline()
        self._pipeline.close()

    def _create_renderer(self) -> FrameRenderer | None:
        return None if self._withhold_images else FrameRenderer(self.camera_config.privacy)

    def _save_baseline(self) -> None:
        self._saved_baseline = self._baseline
        self._checkpointer.save_baseline(self._baseline)

    def apply_config(
        self, camera_config: CameraConfig, backend: Backend, withhold_images: bool
    ) -> None:
        """Reconnects only if a URL has changed. An open `offline` event stays open."""
        with self._lock:
            if self._source.apply_config(camera_config):
                self._analyse_frames(list)
            previous = (self.camera_config.privacy, self._withhold_images)
            self.camera_config, self._withhold_images = camera_config, withhold_images
            if (camera_config.privacy, withhold_images) != previous:
                self._recorder.set_renderer(self._create_renderer())
            self._record_results(self._pipeline.apply_config(camera_config))
            if backend is not self.backend:
                baseline, weights_digest = self._baseline, self.backend.bundle.weights_digest
                self._close_pipeline()
                self._open_pipeline(backend)
                if backend.bundle.weights_digest == weights_digest:
                    self._pipeline.set_baseline(baseline)

    def collect_commands(self, last: bool = False) -> list[StoreCommand]:
        """Returns the small writes that are batched to limit wear on an SD card."""
        with self._lock:
            commands = self._coverage.collect_commands(last)
            now_s = self._context.clock.get_uptime_s()
            commands += self._adaptation_monitor.event.collect_commands(now_s)
        dropped_count = self._source.frames.dropped_count
        return [*commands, SaveCounters(self.name, self.analysed_count, dropped_count)]

    def reset_baseline(self) -> None:
        with self._lock:
            self._pipeline.set_baseline(Baseline())
            self._save_baseline()

    def save_baseline(self) -> None:
        with self._lock:
            self._save_baseline()

    def reload_baseline(self) -> None:
        """Loads a baseline that `shiftwatch learn` has stored."""
        with self._lock:
            if baseline := self._checkpointer.load_if_changed():
                self._pipeline.set_baseline(baseline)

    def accept_view(self) -> None:
        """Ends the tamper event of a changed view, and discards the old view's baseline."""
        with self._lock:
            if not self._pipeline.tamper_detector.accept_view():
                raise UserError(f"'{self.name}' shows no new view to accept")
            self._pipeline.set_baseline(self._pipeline.tamper_detector.baseline)
            self._save_baseline()

    def undo_adaptation(self) -> None:
        with self._lock:
            if not self._baseline.adaptation:
                raise UserError(f"'{self.name}' has not adapted to repeated alarms")
            self._adaptation_monitor.undo_adaptation(self._baseline)
            self._adaptation_monitor.update(self._pipeline.scorer)
            self._save_baseline()

    def render_snapshot(self) -> bytes | None:
        """Returns the latest frame as a JPEG, with the privacy masks applied."""
        with self._lock:
            frame, renderer = self._latest_frame, self._create_renderer()
        return renderer.render_jpeg(frame.image) if frame and renderer else None

    def get_status(self) -> dict[str, Any]:
        baseline, state, reader = self._baseline, self._state_tracker.state, self.reader
        is_settling = state.name == "watching" and baseline.observed_s < SETTLED_S
        adapted_at = baseline.adaptation and baseline.adaptation.started_at
        lags_s = sorted(self._lags_s.copy())
        state_name = "learning" if is_settling else state.name
        status = build_idle_status(
            self.name, self.camera_config, self._withhold_images, state_name, state.detail
        )
        return status | {
            "armed": self._pipeline.scorer.is_armed,
            "learnt_s": round(baseline.observed_s, 1),
            "view_changed": self._pipeline.tamper_detector.has_new_view,
            "adapted_at": format_rfc3339(adapted_at) if adapted_at else None,
            "is_login_refused": isinstance(reader.error, CameraLoginError),
            "zones": self._pipeline.rule_evaluator.count_occupants(),
            "tracks": [
                {"class": track.object_class, "box": [round(edge, 3) for edge in track.box]}
                for track in self._pipeline.latest_tracks
            ],
            "last_video_at": reader.last_video_s
            and format_rfc3339(self._context.clock.get_boot_time() + reader.last_video_s),
            "score": round(self._score, 3),
            "frames_analysed": self.analysed_count,
            "frames_dropped": self._source.frames.dropped_count,
            "lag_ms": round(1000 * lags_s[len(lags_s) * 99 // 100]),
            "frames_damaged": reader.damaged_count,
            "timestamps_repaired": reader.timestamps.repair_count,
            "connections": reader.connection_count,
        }

    def stop(self) -> None:
        """Returns at once. `join` waits until open events and the baseline are submitted."""
        self._is_stopping = True
        self._source.stop()

    def join(self, timeout_s: float) -> None:
        self._thread.join(max(timeout_s, 0))
