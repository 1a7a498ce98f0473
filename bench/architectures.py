"""Trains Ravi and Karray's networks on UCSD Ped2 at one budget. Prints docs/papers.md's table.

usage: python bench/architectures.py PED2 OUT [STEPS [BATCH]]
       python bench/architectures.py --smoke

A repeated command resumes.
"""

import os
import sys
from contextlib import redirect_stdout
from dataclasses import replace
from itertools import product
from pathlib import Path
from tempfile import TemporaryDirectory
from types import SimpleNamespace

import cv2
import numpy as np

from shiftwatch.cli.main import cli
from shiftwatch.config.cameras import AnalysisConfig
from shiftwatch.evaluation.layouts import read_labelled_set
from shiftwatch.evaluation.metrics import compute_metrics
from shiftwatch.evaluation.report import format_percent
from shiftwatch.evaluation.traces import build_trace
from shiftwatch.features.model_inputs import build_grey_input
from shiftwatch.inference.backend import measure_step_ms
from shiftwatch.inference.bundle import load_bundle
from shiftwatch.inference.onnx_runtime import OnnxRuntimeBackend
from shiftwatch.offline.analyzer import OfflineAnalyzer
from shiftwatch.scoring.baseline import Baseline
from shiftwatch.scoring.scorer import LearningMode
from shiftwatch.video.files import VideoFile
from shiftwatch_models.checkpoints import load_predictor

ARCHITECTURES = [
    *(
        f"--arch {arch} --cell {cell}"
        for arch, cell in product(("seq2seq", "ae", "bi"), ("gru", "lstm", "rnn"))
    ),
    "--arch 2d",
    *(f"--arch ae --cell gru --recurrent-layers {count}" for count in (1, 3)),
    *(f"--arch ae --cell gru --recurrent-layers {count} --plain-decoder" for count in (1, 2, 3)),
]


def create_stream(step):
    return SimpleNamespace(step=step, close=lambda: None)


def print_result_row(name, dataset, bundle, open_predictor, costs=("", "")):
    """TAR is replaced by a constant, since neither reported score depends on it."""
    fake_tar = create_stream(lambda _: np.zeros(2, np.float32))
    stream_factories = {
        "tar": lambda: fake_tar,
        "predictor": open_predictor,
        "objects": lambda: OnnxRuntimeBackend(bundle).open_stream("objects"),
    }
    backend = SimpleNamespace(bundle=bundle, open_stream=lambda model: stream_factories[model]())
    analyzer, baseline, traces = OfflineAnalyzer(backend, AnalysisConfig()), Baseline(), []
    analyzer.update_baseline(dataset.normal_videos, baseline)
    for clip in dataset.clips:
        with VideoFile(clip.path) as video:
            results = analyzer.analyze_video(video, baseline, LearningMode.FROZEN)
            traces.append(build_trace(clip, results))
    scores = compute_metrics(traces, 0)["scores"]
    columns = product(("error", "regularity"), ("paper", "live"))
    aucs = [format_percent(scores[score][protocol]["auc"]) for score, protocol in columns]
    print("|", " | ".join([name, *aucs, *costs]), "|", flush=True)


def evaluate_network(name, dataset, checkpoint_directory, bundle_directory):
    bundle = load_bundle(bundle_directory)
    backend = OnnxRuntimeBackend(bundle)
    network = load_predictor(checkpoint_directory).network
    parameter_count = sum(parameter.numel() for parameter in network.parameters())
    frame_ms = measure_step_ms(backend, "predictor") / bundle.manifest.predictor.output[1]
    costs = f"{parameter_count / 1e6:.2f} M", f"{frame_ms:.1f}"
    print_result_row(name, dataset, bundle, lambda: backend.open_stream("predictor"), costs)


def evaluate_static_background(dataset, single_frame_bundle):
    mean_images = []
    for path in dataset.normal_videos:
        with VideoFile(path) as video:
            mean_images.append(np.mean([frame.luma for frame in video.read_frames()], axis=0))
    background = build_grey_input(np.mean(mean_images, axis=0))

    def compute_error(frames):
        squared_error = (frames[0] - background) ** 2
        return cv2.resize(squared_error, (32, 32), interpolation=cv2.INTER_AREA)[None]

    stream = create_stream(compute_error)
    print_result_row("A static background", dataset, single_frame_bundle, lambda: stream)


def run_command(*arguments):
    with redirect_stdout(sys.stderr):
        cli.main(list(map(str, arguments)), standalone_mode=False)


def main(dataset, architectures, output_directory, step_count=300, batch_size=2):
    print("| Model | Eq. 4: paper | live | `regularity`: paper | live | Parameters | ms a frame |")
    print("|---" * 7 + "|")
    for architecture in architectures:
        directory = Path(output_directory, architecture.replace("--", "").replace(" ", "-"))
        options = [*architecture.split(), "--max-steps", step_count, "--batch", batch_size]
        options += ["--cache", Path(output_directory, "cache"), "--out", directory]
        run_command("train", "predictor", *dataset.normal_videos, *options)
        run_command("export", "--predictor", directory, "--out", directory / "bundle")
        evaluate_network(f"`{architecture}`", dataset, directory, directory / "bundle")
    evaluate_static_background(dataset, load_bundle(Path(output_directory, "arch-2d/bundle")))
    evaluate_network("The default, not trained on Ped2", dataset, None, None)


def run_smoke_test():
    dataset = read_labelled_set(Path(os.environ["SHIFTWATCH_FOOTAGE"], "ucsd-ped2"))
    subset = replace(dataset, clips=dataset.clips[:1], normal_videos=dataset.normal_videos[:1])
    with TemporaryDirectory() as output_directory:
        main(subset, ["--arch 2d"], output_directory, step_count=1)


if __name__ == "__main__":
    if sys.argv[1:] == ["--smoke"]:
        run_smoke_test()
    else:
        main(read_labelled_set(Path(sys.argv[1])), ARCHITECTURES, *sys.argv[2:])
