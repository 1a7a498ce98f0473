"""Measures the accuracy figures in the docs, with the shipped bundle and default settings.

usage: PYTHONPATH=tests python bench/accuracy.py FOOTAGE ARRANGED [PART...]

ARRANGED is the output of models/arrange_footage.py. `fights` needs ARRANGED/bundle-1 to -4,
each exported from a TAR trained without that fold.
"""

import csv
from collections import defaultdict
from dataclasses import dataclass
from itertools import islice, takewhile
from pathlib import Path
from tempfile import TemporaryDirectory

import numpy as np

from shiftwatch.config.cameras import AnalysisConfig
from shiftwatch.cues.action import MIN_NAMING_PROBABILITY
from shiftwatch.cues.registry import CUE_NAMES
from shiftwatch.demo.video import encode_video
from shiftwatch.evaluation.ground_truth import Incident, LabelledClip
from shiftwatch.evaluation.layouts import read_labelled_set
from shiftwatch.evaluation.metrics import compute_auc_and_eer, compute_metrics, find_runs
from shiftwatch.evaluation.report import format_percent, format_report
from shiftwatch.evaluation.traces import Trace, build_trace
from shiftwatch.inference.bundle import load_bundle
from shiftwatch.inference.onnx_runtime import OnnxRuntimeBackend
from shiftwatch.pipeline import Pipeline
from shiftwatch.scoring.baseline import Baseline
from shiftwatch.scoring.scorer import LearningMode
from shiftwatch.video.files import VideoFile, find_videos
from support import nuisances
from support.benchmark import create_parser

SHIPPED_BACKEND = OnnxRuntimeBackend(load_bundle())
DELAY_FRAMES = SHIPPED_BACKEND.bundle.manifest.tar.delay_frames
SMOKE_FRAME_COUNT = 12


def list_event_start_times(trace: Trace) -> list[float]:
    return [round(float(trace.time_s[run.start]), 1) for run in find_runs(trace.in_event)]


def format_auc(truth, scores) -> str:
    return format_percent(compute_auc_and_eer(np.array(truth), np.array(scores))["auc"])


@dataclass(frozen=True)
class AccuracyBenchmark:
    footage_directory: Path
    arranged_directory: Path | None
    is_smoke: bool

    def limit_items(self, items, smoke_count=1):
        """Return `items`, or its first `smoke_count` elements in smoke mode."""
        return islice(items, smoke_count) if self.is_smoke else items

    def learn_baseline(self, clips, backend=SHIPPED_BACKEND, baseline=None) -> Baseline:
        """Learn from each clip up to one second before its first incident."""
        baseline = baseline or Baseline()
        for clip in self.limit_items(clips):
            with VideoFile(clip.path) as video:
                incident_index = min((item.first for item in clip.incidents), default=np.inf)
                end_index = incident_index - float(video.stream.guessed_rate)
                frames = self.limit_items(video.read_frames(), SMOKE_FRAME_COUNT)
                frames = takewhile(lambda frame, end=end_index: frame.index < end, frames)
                pipeline = Pipeline(backend, baseline, AnalysisConfig(), LearningMode.TRAINING)
                for _ in pipeline.analyze_frames(frames):
                    pass
        return baseline

    def trace_clip(self, clip, baseline, backend=SHIPPED_BACKEND) -> Trace:
        pipeline = Pipeline(backend, baseline, AnalysisConfig(), LearningMode.FROZEN)
        with VideoFile(clip.path) as video:
            frames = self.limit_items(video.read_frames(), SMOKE_FRAME_COUNT)
            return build_trace(clip, pipeline.analyze_frames(frames))

    def measure_ped2(self):
        labelled_set = read_labelled_set(self.footage_directory / "ucsd-ped2")
        normal_clips = [LabelledClip(path) for path in labelled_set.normal_videos]
        baseline = self.learn_baseline(normal_clips[:12])
        held_out = [self.trace_clip(clip, baseline) for clip in self.limit_items(normal_clips[12:])]
        print("events in the held-out clips:", list(map(list_event_start_times, held_out)))
        self.learn_baseline(normal_clips[12:], baseline=baseline)
        traces = [self.trace_clip(clip, baseline) for clip in self.limit_items(labelled_set.clips)]
        print(format_report(compute_metrics(traces, DELAY_FRAMES)))

    def measure_umn(self):
        """Leave one clip out: each is scored against the other clips of its scene."""
        clips = read_labelled_set(self.footage_directory / "umn").clips
        for scene in self.limit_items(("lawn", "indoor", "plaza")):
            scene_clips = [clip for clip in clips if clip.path.parent.name == scene]
            traces = []
            for clip in self.limit_items(scene_clips):
                baseline = self.learn_baseline(other for other in scene_clips if other is not clip)
                traces.append(self.trace_clip(clip, baseline))
            print(f"\n{scene}:", format_report(compute_metrics(traces, DELAY_FRAMES)))

    def measure_normal_scenes(self):
        """Learn from the first half of each video, and count the events in its second half."""
        if self.is_smoke:
            first_halves = second_halves = self.footage_directory / "ordinary"
        else:
            first_halves = self.arranged_directory / "first"
            second_halves = self.arranged_directory / "second"
        total_s = 0
        for path in self.limit_items(find_videos([first_halves])):
            baseline = self.learn_baseline([LabelledClip(path)])
            trace = self.trace_clip(LabelledClip(second_halves / path.name), baseline)
            total_s += trace.duration_s
            print(
                f"{path.stem:16} events at {list_event_start_times(trace)}, highest score "
                f"{trace.score.max():.2f}, highest p_anomaly {trace.p_anomaly.max():.2f}"
            )
        print(f"{total_s:.0f} s analysed")

    def measure_fights(self):
        """A clip's score is its mean. The baseline is a sixth of the other folds' normal clips."""
        directory = self.footage_directory / "cctv-fights"
        clips_by_fold = defaultdict(list)
        normal_clips = []
        with (directory / "clips.csv").open() as table:
            for row in csv.DictReader(table):
                incidents = (Incident(0, np.inf),) if row["label"] == "fight" else ()
                clip = LabelledClip(directory / row["file"], incidents)
                clips_by_fold[row["fold"]].append(clip)
                if not incidents:
                    normal_clips.append(clip)
        truth, traces = [], []
        for fold, test_clips in self.limit_items(sorted(clips_by_fold.items())):
            bundle_directory = None if self.is_smoke else self.arranged_directory / f"bundle-{fold}"
            backend = OnnxRuntimeBackend(load_bundle(bundle_directory))
            training_clips = [clip for clip in normal_clips if clip not in test_clips]
            baseline = self.learn_baseline(training_clips[::6], backend)
            for clip in self.limit_items(test_clips):
                truth.append(bool(clip.incidents))
                traces.append(self.trace_clip(clip, baseline, backend))
        truth = np.array(truth)
        p_anomaly = np.array([trace.p_anomaly.mean() for trace in traces])
        accuracy = format_percent(((p_anomaly > 0.5) == truth).mean())
        print(f"TAR: accuracy {accuracy}, AUC {format_auc(truth, p_anomaly)}, {len(truth)} clips")
        is_named = p_anomaly >= MIN_NAMING_PROBABILITY
        print(f"labelled fight: {is_named[truth].sum()} fights, {is_named[~truth].sum()} normal")
        print(f"score: AUC {format_auc(truth, [trace.score.mean() for trace in traces])}")
        for cue in CUE_NAMES:
            scores = [trace.compute_score_without(cue).mean() for trace in traces]
            print(f"without {cue}: AUC {format_auc(truth, scores)}")

    def encode_with_nuisance(self, name, nuisance, duration_s, output_directory) -> LabelledClip:
        duration_s = 1 if self.is_smoke else duration_s
        with VideoFile(self.footage_directory / name) as video:
            frames = islice(video.read_frames(), 10 * duration_s)
            images = [frame.image.to_ndarray(format="bgr24") for frame in frames]
        render_image = nuisances.overlay_nuisance(lambda at_s: images[round(10 * at_s)], nuisance)
        path = Path(output_directory, f"{nuisance.__name__}-{Path(name).name}")
        encode_video(path, render_image, duration_s)
        return LabelledClip(path)

    def measure_nuisances(self):
        """Overlay each nuisance on Ped2, with and without a cyclist, and on the empty office."""
        with TemporaryDirectory() as directory:

            def encode_clip(name, nuisance, duration_s):
                return self.encode_with_nuisance(name, nuisance, duration_s, directory)

            def learn_baselines(nuisance):
                names = (f"ucsd-ped2/train/Train00{number}.mp4" for number in range(2, 6))
                walkway_clips = (encode_clip(name, nuisance, 15) for name in names)
                office_clip = encode_clip("ordinary/office.mp4", nuisance, 15)
                return self.learn_baseline(walkway_clips), self.learn_baseline([office_clip] * 2)

            clean_baselines = learn_baselines(lambda image, *_: image)
            for nuisance in self.limit_items((*nuisances.TRANSIENT, *nuisances.PERSISTENT)):
                is_persistent = nuisance in nuisances.PERSISTENT
                walkway, office = learn_baselines(nuisance) if is_persistent else clean_baselines
                normal, empty, cyclist = (
                    self.trace_clip(encode_clip(name, nuisance, duration_s), baseline)
                    for name, duration_s, baseline in (
                        ("ucsd-ped2/train/Train014.mp4", 12, walkway),
                        ("ordinary/office.mp4", 12, office),
                        ("ucsd-ped2/test/Test002.mp4", 14, walkway),
                    )
                )
                false_events = list_event_start_times(normal) + list_event_start_times(empty)
                print(
                    f"{nuisance.__name__:9} false events {false_events} (highest score "
                    f"{max(normal.score.max(), empty.score.max()):.2f}); "
                    f"the cyclist of 9.4 s at {list_event_start_times(cyclist)}"
                )


PARTS = {
    "ped2": AccuracyBenchmark.measure_ped2,
    "umn": AccuracyBenchmark.measure_umn,
    "ordinary": AccuracyBenchmark.measure_normal_scenes,
    "fights": AccuracyBenchmark.measure_fights,
    "overlaid": AccuracyBenchmark.measure_nuisances,
}


def main():
    parser = create_parser(__doc__)
    parser.add_argument("arranged", type=Path, nargs="?")
    parser.add_argument("parts", nargs="*", choices=PARTS)
    arguments = parser.parse_args()
    if not arguments.arranged and not arguments.smoke:
        parser.error("ARRANGED is required")
    benchmark = AccuracyBenchmark(arguments.footage, arguments.arranged, arguments.smoke)
    for part in arguments.parts or PARTS:
        print(f"\n== {part}", flush=True)
        PARTS[part](benchmark)


if __name__ == "__main__":
    main()
