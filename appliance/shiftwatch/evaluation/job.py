"""Runs the pipeline of one bundle over a labelled set."""

import json
import logging
from contextlib import closing, nullcontext
from dataclasses import dataclass
from pathlib import Path
from typing import Any

from shiftwatch.config.cameras import AnalysisConfig
from shiftwatch.config.schema import Config
from shiftwatch.core.errors import UserError
from shiftwatch.core.progress import show_progress
from shiftwatch.evaluation import plots
from shiftwatch.evaluation.ground_truth import LabelledSet
from shiftwatch.evaluation.metrics import compute_metrics
from shiftwatch.evaluation.traces import build_trace
from shiftwatch.inference.bundle import Bundle
from shiftwatch.inference.selection import open_backend
from shiftwatch.offline.analyzer import OfflineAnalyzer
from shiftwatch.offline.camera_settings import load_analysis_config
from shiftwatch.offline.jobs import load_stored_baseline
from shiftwatch.scoring.baseline import Baseline
from shiftwatch.scoring.scorer import LearningMode
from shiftwatch.store.database import Database
from shiftwatch.video.files import VideoFile

log = logging.getLogger(__name__)


@dataclass(frozen=True)
class EvaluationJob:
    labelled_set: LabelledSet
    normal_videos: list[Path]
    camera: str | None
    config: Config
    data_directory: Path

    def load_baseline(self, bundle: Bundle) -> Baseline | None:
        """Return the camera's stored baseline, or None if `camera` is unset or videos are given."""
        if not self.camera or self.normal_videos:
            return None
        with Database(self.data_directory) as database:
            if baseline := load_stored_baseline(database, self.camera, bundle):
                return baseline
        raise UserError(
            f"'{self.camera}' has no baseline for {bundle.directory} in {self.data_directory}. "
            "Run `shiftwatch learn` first, or give --learn"
        )

    def evaluate_bundle(
        self, bundle: Bundle, baseline: Baseline | None, output_directory: Path
    ) -> dict[str, Any]:
        """Return the metrics, and write them and the plots to `output_directory`."""
        analysis_config = (
            load_analysis_config(self.data_directory, self.config, self.camera)
            if self.camera
            else AnalysisConfig()
        )
        training_videos = [] if baseline else self.normal_videos or self.labelled_set.normal_videos
        output_directory.mkdir(parents=True, exist_ok=True)
        traces = []
        with (
            closing(open_backend(bundle, self.config.backend, self.data_directory)) as backend,
            show_progress(
                "Evaluating", len(training_videos) + len(self.labelled_set.clips)
            ) as report_progress,
        ):
            analyzer = OfflineAnalyzer(backend, analysis_config)
            for path in training_videos:
                baseline = baseline or Baseline()
                analyzer.update_baseline([path], baseline)
                report_progress(1)
            if not baseline:
                log.info("No normal footage was given, so each video is its own baseline")
            for clip in self.labelled_set.clips:
                baseline_context = (
                    nullcontext(baseline)
                    if baseline
                    else analyzer.fit_baseline_from_inputs([clip.path], output_directory)
                )
                with baseline_context as clip_baseline, VideoFile(clip.path) as video:
                    results = analyzer.analyze_video(video, clip_baseline, LearningMode.FROZEN)
                    traces.append(build_trace(clip, results))
                report_progress(1)

        metrics = compute_metrics(traces, bundle.manifest.tar.delay_frames)
        (output_directory / "figures.json").write_text(json.dumps(metrics, indent=2))
        plots.plot_timeline(traces, output_directory / "timeline.svg")
        plots.plot_roc_curves(traces, output_directory / "roc.svg")
        return metrics
