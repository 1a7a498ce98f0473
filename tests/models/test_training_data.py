"""Readers, splits and augmentation."""

import math
from pathlib import Path

import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st

from shiftwatch.core.errors import UserError
from shiftwatch.evaluation.ground_truth import Incident, LabelledClip
from shiftwatch_models.data.augmentation import STRIDES, apply_random_flips, sample_strided_clip
from shiftwatch_models.data.cache import VideoSegment
from shiftwatch_models.data.datasets import read_dataset, split_by_source
from shiftwatch_models.data.examples import find_examples


def write_files(directory, files):
    for name, text in files.items():
        (directory / name).parent.mkdir(parents=True, exist_ok=True)
        (directory / name).write_text(text)
    return directory


def summarize_clips(clips):
    return {clip.path.name: [(i.label, i.first, i.last) for i in clip.incidents] for clip in clips}


def test_label_table_adds_ranges_and_sources_to_class_directories(tmp_path):
    table = "file,label,start_s,end_s,source\nfall/a.mp4,Fall,1,2,ward\n"
    files = dict.fromkeys(["fall/a.mp4", "fall/yard/b.mp4", "Normal/c.mp4", "__MACOSX/._a.mp4"], "")
    clips, _ = read_dataset(write_files(tmp_path, files | {"labels.csv": table}))
    assert summarize_clips(clips) == {
        "a.mp4": [("fall", 1, 2)],
        "b.mp4": [("fall", 0, math.inf)],
        "c.mp4": [],
    }
    assert {clip.path.name: clip.source for clip in clips} == {
        "a.mp4": "ward",
        "b.mp4": "yard",
        "c.mp4": "",
    }


def test_ucf_crime_split_files_are_read(footage):
    training, test = read_dataset(footage / "ucf-crime")
    assert summarize_clips(training) == {
        "Assault020_x264.mp4": [("assault", 0, math.inf)],
        "Normal_Videos020_x264.mp4": [],
    }
    assert summarize_clips(test) == {
        "RoadAccidents017_x264.mp4": [("roadaccidents", 59, 129)],
        "Normal_Videos_006_x264.mp4": [],
    }
    recognition, _ = read_dataset(footage / "ucf-crime/Action_Regnition_splits/train_001.txt")
    assert "Assault020_x264.mp4" in summarize_clips(recognition)


def test_ucfcrime2local_boxes_become_ranges(tmp_path):
    boxes = "".join(f'0 5 5 90 90 {n} {int(n in (0, 1, 5))} 0 1 "Arrest"\r\n' for n in range(9))
    files = {
        "readme/Train_split_AD.txt": "Arrest002\r\nNormal_Videos006\r\nRobbery009\r\n",
        "readme/Test_split_AD.txt": "Normal_Videos010\n",
        "Txt annotations/Arrest002.txt": boxes,
        "Arrest/Arrest002_x264.mp4": "",
        "Normal/Normal_Videos_006_x264.mp4": "",
        "Normal/Normal_Videos010_x264.mp4": "",
    }
    training, test = read_dataset(write_files(tmp_path, files))
    assert summarize_clips(training) == {
        "Arrest002_x264.mp4": [("arrest", 2, 4), ("arrest", 6, 8)],
        "Normal_Videos_006_x264.mp4": [],
    }
    assert list(summarize_clips(test)) == ["Normal_Videos010_x264.mp4"]
    write_files(tmp_path, {"Txt annotations/Arrest002.txt": "notes"})
    with pytest.raises(UserError, match=r"Arrest002\.txt is not"):
        read_dataset(tmp_path)


@given(
    st.lists(st.tuples(st.sampled_from("abc"), st.integers(0, 12)), max_size=60), st.integers(0, 9)
)
def test_split_separates_sources_and_limits_the_test_fraction(rows, seed):
    clips = [
        LabelledClip(Path(str(n)), (Incident(0, 1, label=label),), source=f"source {source}")
        for n, (label, source) in enumerate(rows)
    ]
    training, test = split_by_source(clips, 0.3, seed)
    assert len(training) + len(test) == len(clips)
    assert not {clip.source for clip in training} & {clip.source for clip in test}
    for label in "abc":
        test_count, total_count = (
            sum(c.incidents[0].label == label for c in group) for group in (test, clips)
        )
        assert test_count <= 0.3 * total_count


def test_videos_without_a_source_are_split_individually():
    assert len(split_by_source([LabelledClip(Path(str(n))) for n in range(20)], 0.2, 0)[1]) == 4


def test_frames_a_second_from_an_incident_are_normal(videos, tmp_path):
    clip = LabelledClip(videos / "runner.mp4", (Incident(3.95, 8.05, True, "run"),))
    examples = find_examples([clip], "colour", tmp_path)
    spans = {
        name: [
            segment.read_timestamps()[[0, -1], 1].round(1).tolist() for segment in examples[name]
        ]
        for name in examples
    }
    assert spans == {"normal": [[0, 2.9], [9.1, 11.9]], "run": [[4, 8]]}


@pytest.mark.parametrize(("length", "strides"), [(250, STRIDES), (20, (1, 2))])
def test_every_stride_that_fits_is_sampled(tmp_path, length, strides):
    np.arange(length, dtype="u1").repeat(96 * 160).tofile(tmp_path / "frames")
    segment, rng = VideoSegment(tmp_path / "frames", "grey", 0, length), np.random.default_rng(0)
    steps = {tuple(set(np.diff(sample_strided_clip(segment, 8, rng)[:, 0, 0]))) for _ in range(200)}
    assert steps == {(stride,) for stride in strides}


def test_flip_transforms_flow_vectors():
    outward = np.zeros((1, 2, 2, 2), np.float32)
    outward[0, 1, 1] = 1
    corners = set()
    for seed in range(20):
        [flipped] = apply_random_flips(outward, "motion", np.random.default_rng(seed))
        [(row, column)] = np.argwhere(flipped[..., 0])
        assert flipped[row, column].tolist() == [2 * column - 1, 2 * row - 1]
        corners.add((row, column))
    assert len(corners) == 4
