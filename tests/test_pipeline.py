"""Nuisances, tampering and masks, through real video and the whole pipeline."""

from itertools import batched, groupby

import av
import cv2
import numpy as np
import pytest

from shiftwatch.config.cameras import AnalysisConfig
from shiftwatch.demo.scene import SquareScene, create_runner, create_walkers
from shiftwatch.demo.video import encode_video
from shiftwatch.offline.analyzer import OfflineAnalyzer
from shiftwatch.pipeline import Pipeline
from shiftwatch.scoring.baseline import Baseline
from shiftwatch.scoring.day_night import DayNightDetector
from shiftwatch.scoring.scorer import LearningMode
from shiftwatch.scoring.serialization import deserialize_baseline, serialize_baseline
from shiftwatch.video.files import VideoFile
from support import nuisances
from support.sinks import CollectingSink


def create_renderer(people, nuisance=None):
    scene = SquareScene(people)

    def render_image(time_s):
        return cv2.resize(scene.render_image(time_s), (320, 180), interpolation=cv2.INTER_AREA)

    return nuisances.overlay_nuisance(render_image, nuisance) if nuisance else render_image


@pytest.fixture(scope="module")
def baseline(backend, videos):
    baseline = Baseline()
    OfflineAnalyzer(backend, AnalysisConfig()).update_baseline(
        [videos / "ordinary.mp4"] * 4, baseline
    )
    return baseline


@pytest.fixture
def scan_scene(backend, tmp_path):
    def scan_scene(render_image, duration_s, baseline, rate_hz=10, **settings):
        encode_video(tmp_path / "scene.mp4", render_image, duration_s, rate_hz)
        events = CollectingSink()
        with VideoFile(tmp_path / "scene.mp4") as video:
            list(
                OfflineAnalyzer(backend, AnalysisConfig(**settings)).scan_video(
                    video, baseline, "camera", events
                )
            )
        return events

    return scan_scene


@pytest.mark.parametrize("nuisance", nuisances.TRANSIENT)
def test_a_nuisance_raises_nothing_but_a_runner_during_it_does(scan_scene, baseline, nuisance):
    [event] = scan_scene(
        create_renderer([*create_walkers(11, seed=2), create_runner(8)], nuisance), 11, baseline
    ).values()
    assert event.kind == "anomaly"
    # In infrared, the red coat has under a third of its daylight contrast with the pavement.
    deadline_s = 10.5 if nuisance is nuisances.switch_to_infrared else 10
    assert 7.9 <= event.started_s <= deadline_s


@pytest.mark.parametrize("nuisance", nuisances.PERSISTENT)
def test_what_always_moves_is_learnt_and_someone_entering_is_still_caught(
    backend, scan_scene, tmp_path, nuisance
):
    encode_video(tmp_path / "empty.mp4", create_renderer([], nuisance), 12)
    baseline = Baseline()
    OfflineAnalyzer(backend, AnalysisConfig()).update_baseline([tmp_path / "empty.mp4"], baseline)
    [event] = scan_scene(create_renderer([create_runner(4)], nuisance), 7, baseline).values()
    assert 3.9 <= event.started_s <= 6


@pytest.mark.parametrize(
    ("tampering", "label"),
    list(zip(nuisances.TAMPERING, ["covered", "covered", "blurred", "moved"], strict=True)),
)
def test_tampering_is_one_event(scan_scene, baseline, tampering, label):
    events = scan_scene(create_renderer([], tampering), 14, baseline)
    [event] = events.values()
    assert (event.kind, event.label) == ("tamper", label)
    assert event.started_s == pytest.approx(nuisances.ONSET_S, abs=1.5)
    assert events.frames


@pytest.mark.parametrize("rate_hz", [3, 15, 25])
def test_the_frame_rate_alone_raises_nothing(scan_scene, baseline, rate_hz):
    assert not scan_scene(create_renderer(create_walkers(6, seed=2)), 6, baseline, rate_hz)


@pytest.mark.parametrize("kept_count", [2, 4, 8])
def test_frames_dropped_under_overload_raise_nothing(backend, baseline, videos, kept_count):
    with VideoFile(videos / "ordinary.mp4") as video:
        frames = (
            item for item in video.read_frames() if item.index % (kept_count + 20) < kept_count
        )
        results = list(
            Pipeline(backend, baseline, AnalysisConfig(), LearningMode.FROZEN).analyze_frames(
                frames
            )
        )
    assert max(item.score for item in results) < 1


def test_infrared_is_night(videos, tmp_path):
    encode_video(
        tmp_path / "dusk.mp4", create_renderer([], nuisances.switch_to_infrared), 12, rate_hz=2
    )
    detector, lightings = DayNightDetector(), []
    with VideoFile(tmp_path / "dusk.mp4") as video:
        for frame in video.read_frames():
            detector.classify_frame(frame)
            lightings.append(detector.lighting)
    assert (lightings[0], lightings[12], lightings[-1]) == ("day", "day", "night")


def test_nothing_is_seen_in_an_ignore_mask(scan_scene, baseline):
    pavement = [[0, 0.5], [1, 0.5], [1, 1], [0, 1]]
    assert not scan_scene(create_renderer([create_runner(1)]), 5, baseline, ignore=[pavement])


def test_a_privacy_mask_is_black_in_every_frame_and_in_the_clip(scan_scene, baseline, tmp_path):
    windows = [[0, 0], [0.5, 0], [0.5, 0.5], [0, 0.5]]
    events = scan_scene(create_renderer([create_runner(1)]), 5, baseline, privacy=[windows])
    (tmp_path / "clip.mp4").write_bytes(events.clip)
    with av.open(tmp_path / "clip.mp4") as clip:
        images = [item.to_ndarray(format="gray") for item in clip.decode(video=0)]
    assert len(images) >= 45
    assert events.frames
    images += [cv2.imdecode(np.frombuffer(item.jpeg, "u1"), 0) for item in events.frames]
    assert all(item[:88, :158].max() < 30 and item[:88, 170:].mean() > 100 for item in images)


def test_anomaly_in_a_changed_view_overlaps_its_tamper_event(backend, baseline, tmp_path):
    encode_video(
        tmp_path / "turned.mp4",
        create_renderer([create_runner(80)], nuisances.turn_camera),
        85,
        rate_hz=3,
    )
    live_baseline = deserialize_baseline(serialize_baseline(baseline))
    pipeline = Pipeline(backend, live_baseline, AnalysisConfig(), LearningMode.LIVE)
    with VideoFile(tmp_path / "turned.mp4") as video:
        results = list(pipeline.analyze_frames(video.read_frames()))
    kinds = (tuple(trigger.kind for trigger in result.triggers) for result in results)
    assert [key for key, _ in groupby(kinds)] == [
        (),
        ("tamper",),
        ("anomaly", "tamper"),
        ("tamper",),
    ]
    assert 10 < pipeline.scorer.baseline.observed_s < 30
    assert pipeline.scorer.baseline.previous is live_baseline


def test_the_batch_size_changes_no_result(backend, videos):
    def analyze_batches(batch_size):
        pipeline = Pipeline(backend, Baseline(), AnalysisConfig(), LearningMode.LIVE)
        with VideoFile(videos / "runner.mp4") as video:
            batches = batched(video.read_frames(), batch_size, strict=False)
            results = [result for batch in batches for result in pipeline.push_frames(batch)]
        return [(result.score, result.tracks, result.triggers) for result in results]

    assert analyze_batches(6) == analyze_batches(1)
