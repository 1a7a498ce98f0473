"""The jobs behind `learn` and `scan`: they load and store baselines, scores and events."""

import logging
from collections.abc import Iterator, Sequence
from contextlib import ExitStack, closing, contextmanager, suppress
from dataclasses import dataclass
from itertools import pairwise
from pathlib import Path

from shiftwatch.config.base import normalize_name
from shiftwatch.config.cameras import AnalysisConfig
from shiftwatch.config.loading import load_config
from shiftwatch.core.errors import UserError
from shiftwatch.core.progress import show_progress
from shiftwatch.core.time_text import format_duration
from shiftwatch.inference.backend import Backend
from shiftwatch.inference.bundle import Bundle, load_bundle
from shiftwatch.inference.selection import open_backend
from shiftwatch.ipc.control import send_command
from shiftwatch.offline.analyzer import OfflineAnalyzer
from shiftwatch.offline.camera_settings import load_analysis_config
from shiftwatch.offline.input_files import InputFiles, select_input_files
from shiftwatch.offline.scan_tables import ScanTable, open_scan_tables
from shiftwatch.scoring.baseline import ARMED_S, SETTLED_S, Baseline
from shiftwatch.scoring.serialization import deserialize_baseline, serialize_baseline
from shiftwatch.store import baselines
from shiftwatch.store.database import Database
from shiftwatch.store.file_sink import FileSink
from shiftwatch.store.queries import Event, get_event
from shiftwatch.video.files import VideoFile

log = logging.getLogger(__name__)


def load_stored_baseline(database: Database, camera: str, bundle: Bundle) -> Baseline | None:
    with database.open_connection() as connection:
        stored = baselines.load_baseline(connection, camera, bundle.weights_digest)
        if not stored and camera in baselines.list_cameras_with_baseline(connection):
            log.warning("%s: its baseline is for other models, and is not used", camera)
    try:
        return deserialize_baseline(stored[0]) if stored else None
    except UserError as error:
        raise UserError(f"{camera}: {error}") from None


@dataclass(frozen=True)
class FileJob:
    inputs: InputFiles
    camera: str
    site: str
    analysis_config: AnalysisConfig
    backend: Backend
    database: Database

    @property
    def videos(self) -> list[Path]:
        return list(self.inputs.durations_s)

    @property
    def duration_s(self) -> float:
        return sum(self.inputs.durations_s.values())

    def _notify_daemon(self, command: str) -> None:
        with suppress(UserError):  # no daemon is running, or it does not have this camera
            send_command(self.database.directory, command, camera=self.camera)

    def _list_start_times(self, started_at: float | None) -> dict[Path, float]:
        """If `started_at` is given, each video starts when the one before it ends."""
        if started_at is None:
            return {}
        start_times = {self.videos[0]: started_at}
        for path, next_path in pairwise(self.videos):
            start_times[next_path] = start_times[path] + self.inputs.durations_s[path]
        return start_times

    def learn_baseline(self, reset: bool) -> None:
        self._notify_daemon("save_baseline")
        baseline = (
            not reset and load_stored_baseline(self.database, self.camera, self.backend.bundle)
        ) or Baseline()
        with show_progress("Learning", self.duration_s) as advance:
            analyzer = OfflineAnalyzer(
                self.backend, self.analysis_config, advance, rate_hz=self.inputs.rate_hz
            )
            analyzer.update_baseline(self.videos, baseline)
        with self.database.begin_transaction() as connection:
            baselines.save_baseline(
                connection,
                self.camera,
                self.backend.bundle.weights_digest,
                serialize_baseline(baseline),
            )
        self._notify_daemon("adopt_baseline")
        self.inputs.log_skipped_paths()
        print(
            f"{self.camera} now knows {format_duration(baseline.observed_s)} of ordinary footage."
        )
        if round(baseline.observed_s) < SETTLED_S:
            log.info("Teach it two minutes or more. Until then, it misses more and errs more.")

    def scan_videos(self, started_at: float | None, tables: dict[Path, ScanTable]) -> list[Event]:
        event_ids: list[str] = []
        added_count = 0
        baseline = load_stored_baseline(self.database, self.camera, self.backend.bundle)
        if baseline and baseline.observed_s < ARMED_S:  # as left by a camera that never connected
            baseline = None
        with (
            open_scan_tables(tables) as write_result,
            show_progress("Scanning", self.duration_s * (1 if baseline else 2)) as advance,
            ExitStack() as stack,
        ):
            start_times = self._list_start_times(started_at)
            analyzer = OfflineAnalyzer(
                self.backend, self.analysis_config, advance, start_times, self.inputs.rate_hz
            )
            if not baseline:
                log.info("No baseline for '%s': learning from these files first", self.camera)
                baseline = stack.enter_context(
                    analyzer.fit_baseline_from_inputs(self.videos, self.database.directory)
                )
            for path, duration_s in self.inputs.durations_s.items():
                with VideoFile(path, self.inputs.rate_hz) as video:
                    video.duration_s = duration_s  # measuring it again may read the whole file
                    fingerprint, time_origin = (
                        video.compute_fingerprint(),
                        analyzer.get_start_time(video),
                    )
                    sink = FileSink(self.database, self.site, path, fingerprint, time_origin)
                    for result in analyzer.scan_video(video, baseline, self.camera, sink):
                        write_result(path, result)
                sink.save_coverage(self.camera, duration_s)
                event_ids += sink.event_ids
                added_count += sink.added_count
        log.info("%d new event(s) in %s of video", added_count, format_duration(self.duration_s))
        self.inputs.log_skipped_paths()
        with self.database.open_connection() as connection:
            events = [get_event(connection, event_id) for event_id in dict.fromkeys(event_ids)]
        return sorted(events, key=lambda event: (event.file or "", event.started_at))


@contextmanager
def open_file_job(
    paths: Sequence[Path],
    camera: str,
    config_path: Path | None,
    data_directory: Path,
    bundle_directory: Path | None,
    rate_hz: float | None = None,
) -> Iterator[FileJob]:
    """Checks every input before any work is done or anything is stored."""
    try:
        camera = normalize_name(camera)
    except ValueError as error:
        raise UserError(f"--camera: {error}") from None
    config = load_config(config_path)
    inputs = select_input_files(paths, rate_hz)
    bundle = load_bundle(bundle_directory or config.get_bundle_directory(camera))
    with (
        Database(data_directory, create=True) as database,
        closing(open_backend(bundle, config.backend, data_directory)) as backend,
    ):
        analysis_config = load_analysis_config(data_directory, config, camera)
        yield FileJob(inputs, camera, config.site, analysis_config, backend, database)
