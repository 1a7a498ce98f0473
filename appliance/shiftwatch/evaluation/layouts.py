"""Detects and reads the official layouts of UCSD, Avenue and UCF-Crime."""

import re
from functools import partial
from pathlib import Path

import cv2
import numpy as np
from scipy.io import loadmat

from shiftwatch.core.arrays import BoolArray
from shiftwatch.core.errors import UserError
from shiftwatch.evaluation.ground_truth import Incident, LabelledClip, LabelledSet
from shiftwatch.evaluation.label_table import read_label_table
from shiftwatch.evaluation.metrics import find_runs
from shiftwatch.evaluation.ucf_crime import ANNOTATION_PATTERN, read_test_set
from shiftwatch.video.files import find_videos


def _load_bitmap_masks(directory: Path) -> BoolArray:
    return np.array([cv2.imread(str(path), 0) for path in sorted(directory.glob("*.bmp"))], bool)


def _read_ucsd(directory: Path, script_path: Path) -> LabelledSet:
    """The MATLAB script has one `gt_frame = [61:180]` for each test clip, counted from 1."""
    range_lists = re.findall(r"gt_frame\s*=\s*\[(.*?)\]", script_path.read_text(errors="replace"))
    clip_directories = sorted(script_path.parent.glob("Test[0-9][0-9][0-9]"))
    if len(range_lists) != len(clip_directories):
        raise UserError(
            f"{script_path} labels {len(range_lists)} clips, "
            f"but {len(clip_directories)} are in its directory"
        )
    clips = []
    for clip_directory, range_list in zip(clip_directories, range_lists, strict=True):
        ranges = re.findall(r"(\d+)\s*:\s*(\d+)", range_list)
        mask_directory = clip_directory.with_name(f"{clip_directory.name}_gt")
        incidents = tuple(Incident(int(first) - 1, int(last) - 1) for first, last in ranges)
        clips.append(
            LabelledClip(
                clip_directory,
                incidents,
                partial(_load_bitmap_masks, mask_directory) if mask_directory.is_dir() else None,
            )
        )
    return LabelledSet(clips, sorted(directory.glob("Train/Train[0-9][0-9][0-9]")))


def _load_matlab_masks(path: Path) -> BoolArray:
    return np.stack(loadmat(path)["volLabel"].ravel()).astype(bool)


def _read_avenue(directory: Path) -> LabelledSet:
    clips = []
    for video in find_videos([directory / "testing_videos"]):
        name = f"{video.stem.lstrip('0')}_label.mat"
        if not (label_path := next(directory.rglob(name), None)):
            raise UserError(f"{name} is missing. Unpack ground_truth_demo.zip into {directory}")
        is_anomalous = np.asarray(_load_matlab_masks(label_path).any(axis=(1, 2)))
        incidents = tuple(Incident(run.start, run.stop - 1) for run in find_runs(is_anomalous))
        clips.append(LabelledClip(video, incidents, partial(_load_matlab_masks, label_path)))
    return LabelledSet(clips, find_videos([directory / "training_videos"]))


def read_labelled_set(path: Path) -> LabelledSet:
    if path.is_file():
        return read_label_table(path)
    if not path.is_dir():
        raise UserError(f"{path}: no such file or directory")
    if (path / "labels.csv").is_file():
        normal_videos = find_videos([path / "train"]) if (path / "train").is_dir() else []
        return LabelledSet(read_label_table(path / "labels.csv").clips, normal_videos)
    if script_path := next(path.glob("Test/UCSDped?.m"), None):
        return _read_ucsd(path, script_path)
    if (path / "testing_videos").is_dir():
        return _read_avenue(path)
    if annotations := next(path.rglob(ANNOTATION_PATTERN), None):
        return LabelledSet(read_test_set(annotations, path))
    raise UserError(f"{path} has no labels.csv, and is not laid out as UCSD, Avenue or UCF-Crime")
