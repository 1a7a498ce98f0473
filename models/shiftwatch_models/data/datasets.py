"""Reads labelled datasets in each supported layout, and splits them by source."""

import math
from collections import Counter, defaultdict
from collections.abc import Sequence
from dataclasses import replace
from pathlib import Path

import numpy as np

from shiftwatch.core.errors import UserError
from shiftwatch.core.records import NORMAL_LABEL
from shiftwatch.evaluation.ground_truth import Incident, LabelledClip
from shiftwatch.evaluation.label_table import read_label_table
from shiftwatch.evaluation.ucf_crime import read_split
from shiftwatch.video.files import find_videos

# UCFCrime2Local's come first, because its files may be inside UCF-Crime's directory.
_OFFICIAL_SPLITS = (
    ("Train_split_AD.txt", "Test_split_AD.txt"),
    ("Anomaly_Train.txt", "Anomaly_Test.txt"),
)


def _read_class_directories(directory: Path) -> list[LabelledClip]:
    """A label table in `directory` overrides the directory names, for the videos that it lists."""
    table = next(filter(Path.is_file, (directory / "labels.csv", directory / "clips.csv")), None)
    clips = {clip.path: clip for clip in read_label_table(table).clips} if table else {}
    for class_path in sorted(directory.iterdir()):
        label = class_path.name.strip().lower()
        is_reserved = label in ("train", "test") or label.startswith((".", "__"))
        if class_path.is_dir() and not is_reserved:
            incidents = () if label == NORMAL_LABEL else (Incident(0, math.inf, label=label),)
            for video in find_videos([class_path]):
                relative_parts = video.relative_to(class_path).parts
                source = relative_parts[0] if len(relative_parts) > 1 else ""
                clips.setdefault(video, LabelledClip(video, incidents, source=source))
    if not clips:
        raise UserError(
            f"{directory} needs a directory of videos named '{NORMAL_LABEL}', "
            "and one for each class to recognise, such as 'fight'"
        )
    return list(clips.values())


def read_dataset(path: Path) -> tuple[list[LabelledClip], list[LabelledClip]]:
    """The clips, and the official test clips if the layout has any."""
    if path.is_file():
        is_split = path.suffix.lower() == ".txt"
        return read_split(path) if is_split else read_label_table(path).clips, []
    if not path.is_dir():
        raise UserError(f"{path}: no such file or directory")
    for training, test in _OFFICIAL_SPLITS:
        if split_path := next(path.rglob(training), None):
            return read_split(split_path, path), read_split(split_path.with_name(test), path)
    return _read_class_directories(path), []


def merge_incident_classes(clips: Sequence[LabelledClip]) -> list[LabelledClip]:
    return [
        replace(
            clip, incidents=tuple(replace(incident, label="anomaly") for incident in clip.incidents)
        )
        for clip in clips
    ]


def get_source(clip: LabelledClip) -> str:
    return clip.source or str(clip.path.resolve())


def split_by_source(
    clips: Sequence[LabelledClip], test_fraction: float, seed: int
) -> tuple[list[LabelledClip], list[LabelledClip]]:
    """Returns the training and test clips. No source is in both.

    At most `test_fraction` of each class becomes test clips.
    """
    label_counts_by_source: dict[str, Counter[str]] = defaultdict(Counter)
    for clip in clips:
        label_counts_by_source[get_source(clip)].update(
            {incident.label for incident in clip.incidents} or {NORMAL_LABEL}
        )
    totals = sum(label_counts_by_source.values(), Counter())
    test_quota = Counter({label: int(test_fraction * count) for label, count in totals.items()})
    test_sources = set()
    for source in np.random.default_rng(seed).permutation(sorted(label_counts_by_source)):
        if label_counts_by_source[source] <= test_quota:
            test_quota -= label_counts_by_source[source]
            test_sources.add(source)
    return (
        [clip for clip in clips if get_source(clip) not in test_sources],
        [clip for clip in clips if get_source(clip) in test_sources],
    )
