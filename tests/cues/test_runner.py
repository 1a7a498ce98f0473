"""Cue outputs: their alignment, skipped inference and the cache."""

from contextlib import closing

import av
import numpy as np
import pytest

from shiftwatch.config.cameras import AnalysisConfig
from shiftwatch.cues.action_stream import ActionCue
from shiftwatch.cues.runner import CueRunner
from shiftwatch.features.extractor import FeatureExtractor
from shiftwatch.offline.analyzer import OfflineAnalyzer
from shiftwatch.scoring.scorer import LearningMode
from shiftwatch.video.files import VideoFile
from shiftwatch.video.sampling import Frame
from support.synthetic_frames import render_sliding_box


def extract_sliding_features(count):
    extractor, image = FeatureExtractor(), av.VideoFrame(16, 16, "yuv420p")
    return [
        extractor.extract_features(
            Frame(index / 10, index / 10, index, render_sliding_box(index / 10), image)
        )
        for index in range(count)
    ]


@pytest.mark.parametrize("count", [1, 2, 9, 10, 11, 12, 30])
def test_every_frame_gets_one_output_and_streams_are_independent(backend, count):
    with closing(CueRunner(backend)) as runner:
        first, second = (
            [
                item
                for frame in extract_sliding_features(count)
                for item in runner.push_features(frame)
            ]
            + runner.flush_stream()
            for _ in range(2)
        )
    assert [item.frame.index for item in first] == list(range(count))
    for one, other in zip(first, second, strict=True):
        np.testing.assert_allclose(
            one.window.outputs["tar"], other.window.outputs["tar"], atol=1e-6
        )
        for name in ("speed", "predictor"):
            np.testing.assert_array_equal(
                one.window.stack_outputs(name), other.window.stack_outputs(name)
            )


def test_outputs_are_delayed_by_ten_frames(backend):
    with closing(CueRunner(backend)) as runner:
        assert [len(runner.push_features(frame)) for frame in extract_sliding_features(13)] == [
            0
        ] * 10 + [1] * 3


def test_cached_outputs_give_the_same_results_as_inference(backend, videos, tmp_path, monkeypatch):
    analyzer, path = OfflineAnalyzer(backend, AnalysisConfig()), videos / "runner.mp4"

    def analyze_frozen(baseline):
        with VideoFile(path) as video:
            results = analyzer.analyze_video(video, baseline, LearningMode.FROZEN)
            return [
                (item.frame.index, item.score, item.cue_ratios, item.triggers) for item in results
            ]

    with (
        analyzer.fit_baseline_from_inputs([path], tmp_path) as baseline,
        monkeypatch.context() as patch,
    ):
        patch.delattr(ActionCue, "compute_outputs")
        cached_results = analyze_frozen(baseline)
    assert cached_results == analyze_frozen(baseline)
