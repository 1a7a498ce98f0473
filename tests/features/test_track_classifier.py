from types import SimpleNamespace

import numpy as np
import pytest

from shiftwatch.features.crops import CROP_SIZE, extract_crop, letterbox_crop
from shiftwatch.features.object_tracker import ObjectTracker
from shiftwatch.features.optical_flow import FlowEstimator
from shiftwatch.features.track_classifier import (
    BORDER_WEIGHT,
    CROPS_PER_S,
    MAX_BURST_CROPS,
    PRIOR_WEIGHT,
)
from shiftwatch.inference.onnx_runtime import OnnxRuntimeBackend
from shiftwatch.video.files import VideoFile
from support.fake_gpu import write_toy_bundle
from support.tracking import create_background, draw_person, list_track_ids, track_scene

BACKGROUND = create_background()
PERSON_OUTPUT, ANIMAL_OUTPUT = [0.8, 0, 0, 0.1, 0.1, 3, 4], [0.1, 0, 0, 0.9, 0, 3, 4]


class FakeBackend:
    """Returns `outputs` in order, and then the last one for ever."""

    bundle = SimpleNamespace(manifest=SimpleNamespace(objects=True))

    def __init__(self, *outputs):
        self.crops, self._outputs = [], outputs

    def open_stream(self, model):
        return self

    def step(self, crop):
        self.crops.append(crop)
        return np.float32(self._outputs[min(len(self.crops), len(self._outputs)) - 1])


def render_walker(time_s):
    return draw_person(BACKGROUND.copy(), 0.15 * (time_s - 1), 0.8, 0.3)


def test_one_wrong_crop_is_outvoted():
    backend = FakeBackend(PERSON_OUTPUT, PERSON_OUTPUT, PERSON_OUTPUT, ANIMAL_OUTPUT, PERSON_OUTPUT)
    tracks_by_frame = track_scene(render_walker, 7, ObjectTracker((), backend))
    tracks = [track for tracks in tracks_by_frame for track in tracks]
    assert {track.object_class for track in tracks} == {"person"}
    confidences = [track.class_confidence for track in tracks]
    first, second, third, after_wrong_crop, *_ = dict.fromkeys(confidences)
    assert first == pytest.approx(0.8 * BORDER_WEIGHT / (BORDER_WEIGHT + PRIOR_WEIGHT))
    assert first < second < third < 0.8
    assert after_wrong_crop < 0.7
    assert tracks[-1].embedding == pytest.approx([0.6, 0.8], abs=1e-4)
    assert 5 <= len(backend.crops) <= 9


def test_a_crowd_is_classified_within_the_rate_limit():
    def render_crowd(time_s):
        image = BACKGROUND.copy()
        for index in range(50 if time_s > 0.5 else 0):
            x = 0.03 + 0.06 * (index % 10) + 0.035 * time_s
            draw_person(image, x, 0.17 + 0.19 * (index // 10), 0.1)
        return image

    backend = FakeBackend(PERSON_OUTPUT)
    tracks_by_frame = track_scene(render_crowd, 11, ObjectTracker((), backend))
    assert [track.object_class for track in tracks_by_frame[-1]] == ["person"] * 50
    assert len(backend.crops) <= MAX_BURST_CROPS + 10 * CROPS_PER_S


def test_a_crop_never_shows_masked_pixels():
    def render_image(time_s):
        image = render_walker(time_s)
        image[:126] = (255, 0, 0)
        return image

    def measure_redness(masks):
        backend = FakeBackend(PERSON_OUTPUT)
        track_scene(render_image, 4, ObjectTracker(masks, backend))
        return max((crop[0] - crop[1]).max() for crop in backend.crops)

    assert measure_redness(()) > 3
    assert measure_redness((((0, 0), (1, 0), (1, 0.5), (0, 0.5)),)) < 0.5


def test_a_bundle_without_a_classifier_gives_class_other(tmp_path):
    backend = OnnxRuntimeBackend(write_toy_bundle(tmp_path / "bundle"))
    tracks_by_frame = track_scene(render_walker, 4, ObjectTracker((), backend))
    assert list_track_ids(tracks_by_frame) == [1]
    assert [(track.object_class, track.class_confidence) for track in tracks_by_frame[-1]] == [
        ("other", 0)
    ]


def test_any_box_gives_a_crop():
    rng = np.random.default_rng(0)
    for left, top, width, height in rng.uniform((-50, -50, 0, 0), (450, 300, 400, 9), (200, 4)):
        crop = extract_crop(BACKGROUND, (left, top, left + width, top + height))
        assert letterbox_crop(crop).shape == (CROP_SIZE, CROP_SIZE, 3)


@pytest.mark.parametrize(
    ("video_name", "expected_class"),
    [("umn/lawn/01.mp4", "person"), ("ordinary/highway.mp4", "vehicle")],
)
def test_the_default_bundle_classifies_real_objects(backend, footage, video_name, expected_class):
    tracker, estimator, classes = ObjectTracker((), backend), FlowEstimator(), {}
    with VideoFile(footage / video_name) as video:
        for frame, _ in zip(video.read_frames(), range(150), strict=False):
            for track in tracker.update_tracks(
                frame, estimator.estimate_flow(frame.luma, frame.time_s)
            ):
                classes[track.track_id] = track.object_class
    assert len(classes) >= 4
    assert list(classes.values()).count(expected_class) >= 0.8 * len(classes)
