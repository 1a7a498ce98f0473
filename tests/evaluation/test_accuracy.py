"""Accuracy of the shipped bundle with default settings, on the public data sets."""

import csv
import json
from itertools import takewhile

import numpy as np
import pytest

from shiftwatch.config.cameras import AnalysisConfig
from shiftwatch.evaluation.ground_truth import LabelledClip
from shiftwatch.evaluation.layouts import read_labelled_set
from shiftwatch.evaluation.metrics import compute_auc_and_eer, compute_metrics
from shiftwatch.evaluation.traces import build_trace
from shiftwatch.pipeline import Pipeline
from shiftwatch.scoring.baseline import Baseline
from shiftwatch.scoring.scorer import LearningMode
from shiftwatch.video.files import VideoFile
from support.command import run_shiftwatch

pytestmark = pytest.mark.slow


def trace_clip(backend, clip, baseline, mode=LearningMode.FROZEN, end_index=np.inf):
    pipeline = Pipeline(backend, baseline, AnalysisConfig(), mode)
    with VideoFile(clip.path) as video:
        frames = takewhile(lambda frame: frame.index < end_index, video.read_frames())
        return build_trace(clip, pipeline.analyze_frames(frames))


def test_ped2_accuracy(footage, tmp_path):
    options = ("--data", tmp_path / "data", "--format", "json", "--out", tmp_path)
    metrics = json.loads(run_shiftwatch("evaluate", footage / "ucsd-ped2", *options).stdout)
    assert metrics["scores"]["score"]["live"]["auc"] >= 0.965
    assert metrics["scores"]["regularity"]["live"]["auc"] >= 0.9
    assert metrics["caught"] >= 11
    assert metrics["region_hit_rate"] >= 0.9


@pytest.mark.parametrize(("scene", "min_auc"), [("lawn", 0.97), ("indoor", 0.92), ("plaza", 0.97)])
def test_umn_accuracy(footage, backend, scene, min_auc):
    """Two folds: the scene's even clips are scored against its odd clips, and vice versa."""
    all_clips = read_labelled_set(footage / "umn").clips
    clips = [clip for clip in all_clips if clip.path.parent.name == scene]
    traces = []
    for training_clips, test_clips in (clips[::2], clips[1::2]), (clips[1::2], clips[::2]):
        baseline = Baseline()
        for clip in training_clips:
            end_index = clip.incidents[0].first - 30  # one second before the incident
            trace_clip(backend, clip, baseline, LearningMode.TRAINING, end_index)
        traces += [trace_clip(backend, clip, baseline) for clip in test_clips]
    metrics = compute_metrics(traces, backend.bundle.manifest.tar.delay_frames)
    assert metrics["scores"]["score"]["live"]["auc"] >= min_auc
    assert metrics["caught"] == len(clips)
    assert metrics["normal_time_flagged"] <= 0.1


def test_fight_classification_on_training_clips(footage, backend):
    """The shipped TAR was trained on these clips, so this does not measure generalization.

    It detects regressions in decoding, optical flow, model inputs and the exported graph.
    """
    directory = footage / "cctv-fights"
    with (directory / "clips.csv").open() as table:
        rows = list(csv.DictReader(table))[::3]
    is_fight = np.array([row["label"] == "fight" for row in rows])
    traces = [
        trace_clip(backend, LabelledClip(directory / row["file"]), Baseline()) for row in rows
    ]
    p_anomaly = np.array([trace.p_anomaly.mean() for trace in traces])
    assert compute_auc_and_eer(is_fight, p_anomaly)["auc"] >= 0.87
    assert np.mean((p_anomaly > 0.5) == is_fight) >= 0.74
