"""Runs the pipeline on video files, to update a baseline or to record events."""

import logging
from collections.abc import Callable, Iterator, Mapping, Sequence
from contextlib import closing, contextmanager
from dataclasses import dataclass, field
from pathlib import Path
from tempfile import TemporaryFile
from typing import IO

from shiftwatch.config.cameras import AnalysisConfig
from shiftwatch.core.commands import CommandSink
from shiftwatch.cues.cache import CueCache
from shiftwatch.events.frame_renderer import FrameRenderer
from shiftwatch.events.recorder import EventRecorder
from shiftwatch.inference.backend import Backend
from shiftwatch.pipeline import Pipeline
from shiftwatch.scoring.baseline import Baseline
from shiftwatch.scoring.results import FrameResult
from shiftwatch.scoring.scorer import LearningMode
from shiftwatch.video.files import VideoFile
from shiftwatch.video.geometry import UPRIGHT
from shiftwatch.video.motion_clock import MAX_FRAME_INTERVAL_S, SLOW_STREAM_LIMITS
from shiftwatch.video.packet_buffer import PacketBuffer

log = logging.getLogger(__name__)

ASSUMED_INCIDENT_S = 6.0
"""A baseline that is fitted to the scanned files may include their incidents. These are assumed
to take this long per file plus 1% of the total time, and at most 25% of it."""


@dataclass(frozen=True)
class OfflineAnalyzer:
    backend: Backend
    analysis_config: AnalysisConfig
    report_progress: Callable[[float], None] = lambda duration_s: None
    """Called with each further duration of video that has been analysed."""
    start_times: Mapping[Path, float] = field(default_factory=dict)
    """Unix times that replace the files' own."""
    rate_hz: float | None = None
    """The frame rate of files that have no timestamps."""
    _cue_caches: dict[Path, CueCache] = field(default_factory=dict)

    def get_start_time(self, video: VideoFile) -> float:
        return self.start_times.get(video.path, video.get_start_time().timestamp())

    def analyze_video(
        self,
        video: VideoFile,
        baseline: Baseline,
        learning_mode: LearningMode,
        packet_buffer: PacketBuffer | None = None,
        cache_file: IO[bytes] | None = None,
    ) -> Iterator[FrameResult]:
        """If `cache_file` is given, cue outputs are written to it for the next analysis."""
        position_s, frame_count, gap_count = 0.0, 0, 0
        pipeline = Pipeline(self.backend, baseline, self.analysis_config, learning_mode)
        pipeline.time_origin = self.get_start_time(video)
        if cache_file:
            pipeline.output_cache = CueCache(cache_file, pipeline.cue_runner.delay_frames)
        frames = video.read_frames(packet_buffer)
        with closing(pipeline):
            for result in pipeline.analyze_frames(frames, self._cue_caches.get(video.path)):
                yield result
                self.report_progress(result.frame.time_s - position_s)
                frame_count += 1
                gap_count += result.frame.time_s - position_s > MAX_FRAME_INTERVAL_S
                position_s = result.frame.time_s
        if 2 * gap_count >= frame_count and not cache_file:
            log.warning("%s has %s", video.path, SLOW_STREAM_LIMITS)
        self.report_progress(max(video.duration_s - position_s, 0))
        if pipeline.output_cache:
            self._cue_caches[video.path] = pipeline.output_cache

    def update_baseline(
        self, paths: Sequence[Path], baseline: Baseline, cache_file: IO[bytes] | None = None
    ) -> None:
        """Adds normal footage to `baseline`."""
        for path in paths:
            with VideoFile(path, self.rate_hz) as video:
                for _ in self.analyze_video(
                    video, baseline, LearningMode.TRAINING, None, cache_file
                ):
                    pass

    @contextmanager
    def fit_baseline_from_inputs(
        self, paths: Sequence[Path], cache_directory: Path
    ) -> Iterator[Baseline]:
        """Yields a baseline fitted to the files that are to be scanned.

        Until the block ends, their cue outputs take about 80 MB an hour in `cache_directory`.
        """
        baseline = Baseline()
        with TemporaryFile(dir=cache_directory) as cache_file:
            try:
                self.update_baseline(paths, baseline, cache_file)
                assumed_s = ASSUMED_INCIDENT_S * len(paths) + baseline.observed_s / 100
                baseline.incident_s = min(assumed_s, baseline.observed_s / 4)
                yield baseline
            finally:
                self._cue_caches.clear()

    def scan_video(
        self, video: VideoFile, baseline: Baseline, camera: str, sink: CommandSink
    ) -> Iterator[FrameResult]:
        """Records the file's events as its results are consumed."""
        packet_buffer = PacketBuffer(
            video.stream, is_live=False, has_timestamps=video.has_timestamps
        )
        if self.analysis_config.privacy and packet_buffer.geometry.orientation != UPRIGHT:
            log.warning(
                "%s is rotated or mirrored for display. Privacy masks apply to the displayed "
                "picture, so redraw any from version 0.1.0",
                video.path,
            )
        renderer = FrameRenderer(self.analysis_config.privacy)
        recorder = EventRecorder(camera, sink, renderer, lambda: packet_buffer)
        for result in self.analyze_video(video, baseline, LearningMode.FROZEN, packet_buffer):
            recorder.record_result(result)
            yield result
        recorder.close()
