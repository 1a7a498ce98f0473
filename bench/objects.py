"""Accuracy and speed of the object tracker and classifier, against a detector's boxes.

usage: PYTHONPATH=tests python bench/objects.py FOOTAGE --work DIRECTORY

The detector labels the footage, and a classifier is trained without each fold of scenes. Both
are kept in DIRECTORY, and need a GPU to finish in minutes. Each scene is scored with the classifier
that never saw it. Ped2 and UMN, which are never trained on, are scored with the default bundle.
"""

import csv
from pathlib import Path
from statistics import fmean

import numpy as np

from shiftwatch.features.tracks import OBJECT_CLASSES
from shiftwatch.inference.bundle import load_bundle
from shiftwatch.inference.onnx_runtime import OnnxRuntimeBackend
from shiftwatch.video.files import find_videos
from shiftwatch_export.bundling import export_bundle
from shiftwatch_models.checkpoints import (
    CHECKPOINT_FILE,
    load_object_classifier,
    load_predictor,
    load_tar,
)
from shiftwatch_models.data.detections import label_video
from shiftwatch_models.training.loop import TrainingJob
from shiftwatch_models.training.objects import fit_classifier, load_examples
from support.benchmark import create_parser
from support.object_scoring import HEIGHT_RANGES, Scores, score_video

SCENE_DIRECTORIES = ("ordinary", "stationary", "road-accidents", "ucf-crime")
# Clips of one camera share a fold, and every fold has both people and vehicles.
SCENE_FOLDS = (
    "highway avenue-10 avenue-11 336 405 lobby-bag Normal_Videos020_x264",
    "tunnel room 338 courtyard-bag waving-tree RoadAccidents017_x264",
    "car-park office 399 400 342 corridor-briefcase Assault020_x264",
    "passing-clouds pavement night-infrared 343 standing-person Normal_Videos_006_x264",
)


def assign_folds(footage):
    """Maps each training video to its fold. Fights are split by source, and falls by subject."""
    fold_by_name = {name: fold for fold, names in enumerate(SCENE_FOLDS) for name in names.split()}
    videos = find_videos(footage / directory for directory in SCENE_DIRECTORIES)
    folds = {video: fold_by_name[video.stem] for video in videos}
    for directory, column in (("cctv-fights", "fold"), ("falls", "source")):
        with (footage / directory / "clips.csv").open() as table:
            for clip in csv.DictReader(table):
                folds[footage / directory / clip["file"]] = int(clip[column][-1]) % len(SCENE_FOLDS)
    return folds


def open_held_out_backend(folds, fold, arguments):
    directory = arguments.work / f"without-{fold}"
    if not (directory / CHECKPOINT_FILE).exists():
        paths = [path for path in folds if folds[path] != fold]
        videos = load_examples(paths, arguments.work, arguments.frame_stride)
        fit_classifier(videos, None, TrainingJob(directory, arguments.work, arguments.max_steps))
    if not (directory / "bundle").exists():
        classifier = load_object_classifier(directory)
        export_bundle(load_tar(None), load_predictor(None), directory / "bundle", classifier)
    return OnnxRuntimeBackend(load_bundle(directory / "bundle"))


def format_fraction(count, total):
    return f"{count} of {total} ({count / max(total, 1):.1%})"


def print_scores(title, scores):
    counts = scores.counts
    print(f"{title}: {counts['minutes']:.1f} minutes")
    for name in HEIGHT_RANGES:
        matched, covered = (
            format_fraction(counts[kind, name], counts["labelled", name])
            for kind in ("matched", "covered")
        )
        print(f"  moving objects, {name} of the height: own track {matched}, any track {covered}")
    print(
        f"  false tracks: {format_fraction(counts['false tracks'], counts['checked tracks'])}, "
        f"{counts['false tracks'] / max(counts['minutes'], 1e-9):.1f} a minute"
    )
    print(
        f"  identity switches: {counts['switches']} in {counts['linked s'] / 60:.1f} object-minutes"
    )
    for labelled in OBJECT_CLASSES:
        row = {predicted: scores.confusion[labelled, predicted] for predicted in OBJECT_CLASSES}
        if any(row.values()):
            print(f"  {labelled} tracks: {format_fraction(row[labelled], sum(row.values()))} {row}")
    busy_ms, still_ms = (fmean(times or [np.nan]) for times in (scores.busy_ms, scores.still_ms))
    print(f"  CPU time a frame: {busy_ms:.2f} ms with tracks, {still_ms:.2f} ms with no motion")


def main():
    parser = create_parser(__doc__)
    parser.add_argument("--work", type=Path, default=Path("build/objects"), metavar="DIRECTORY")
    parser.add_argument("--frame-stride", type=int, default=2, help="label one frame in this many")
    parser.add_argument("--max-steps", type=int, help="training steps for each fold")
    parser.add_argument("--folds", type=int, nargs="*", default=range(len(SCENE_FOLDS)))
    arguments = parser.parse_args()
    default_backend = OnnxRuntimeBackend(load_bundle())
    if arguments.smoke:
        # One fixed label in each frame stands in for the detector, which is a large download.
        detections = dict.fromkeys(range(300), np.float32([[0.2, 0.3, 0.4, 0.9, 1, 1]]))
        scores = Scores()
        video = arguments.footage / "stationary/corridor-briefcase.mp4"
        score_video(video, detections, default_backend, scores)
        print_scores("Smoke test", scores)
        return

    def score_videos(videos, backend, scores):
        for video in videos:
            if detections := label_video(video, arguments.work, arguments.frame_stride):
                score_video(video, detections, backend, scores)
        return scores

    folds, scenes, clips = assign_folds(arguments.footage), Scores(), Scores()
    for fold in arguments.folds:
        backend = open_held_out_backend(folds, fold, arguments)
        for video in (video for video in folds if folds[video] == fold):
            is_scene = video.relative_to(arguments.footage).parts[0] in SCENE_DIRECTORIES
            score_videos([video], backend, scenes if is_scene else clips)
    if arguments.folds:
        print_scores("Held-out scenes", scenes)
        print_scores("Held-out fight and fall clips", clips)
    for directory in ("ucsd-ped2/test", "umn"):
        videos = find_videos([arguments.footage / directory])
        print_scores(directory, score_videos(videos, default_backend, Scores()))


if __name__ == "__main__":
    main()
