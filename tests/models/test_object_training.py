import numpy as np
import pytest
import torch

from shiftwatch.core.errors import UserError
from shiftwatch.features.crops import CROP_SIZE
from shiftwatch.features.tracks import OBJECT_CLASSES
from shiftwatch.inference.bundle import load_bundle
from shiftwatch_models.checkpoints import load_object_classifier
from shiftwatch_models.data import detections
from shiftwatch_models.data.detections import label_video, select_labels
from shiftwatch_models.data.object_examples import MAX_EXAMPLES_PER_CLASS, extract_examples
from shiftwatch_models.data.object_sampling import ObjectSampler
from shiftwatch_models.training.loop import TrainingJob
from shiftwatch_models.training.objects import fit_classifier
from support.command import run_shiftwatch
from support.tracking import create_background, draw_person

PERSON, BICYCLE, CAR, MOTORCYCLE, TRAIN = 1, 2, 3, 4, 7
ROWS = np.float32([[0.15, 0.4, 0.25, 0.8, PERSON, 0.99], [0.6, 0.1, 0.9, 0.3, CAR, 0.99]])


def create_examples(rows=ROWS, frame_count=3):
    image = draw_person(create_background(), 0.2, 0.8, 0.4, level=20)
    images = ((index, image) for index in range(frame_count))
    return extract_examples(
        images, dict.fromkeys(range(frame_count), rows), np.random.default_rng(0)
    )


@pytest.mark.parametrize(
    ("category", "score", "expected"),
    [
        (BICYCLE, 0.95, [("bicycle", (0.3, 0.2, 0.6, 0.8))]),
        (MOTORCYCLE, 0.95, [("vehicle", (0.3, 0.2, 0.6, 0.8))]),
        (BICYCLE, 0.5, []),
        (TRAIN, 0.99, [("person", (0.4, 0.2, 0.5, 0.7))]),
        (CAR, 0.5, [("person", (0.4, 0.2, 0.5, 0.7))]),
    ],
)
def test_labels_are_confident_and_join_a_rider_to_the_cycle(category, score, expected):
    rows = np.float32([[0.4, 0.2, 0.5, 0.7, PERSON, 0.99], [0.3, 0.5, 0.6, 0.8, category, score]])
    assert select_labels(rows) == [(name, pytest.approx(box)) for name, box in expected]


def test_background_examples_avoid_even_an_unconfident_detection():
    examples = create_examples(np.float32([[0.1, 0.35, 0.3, 0.85, PERSON, 0.35]]), 40)
    assert {example.object_class for example in examples} == {"other"}
    for example in examples:
        left, top, right, bottom = map(int, example.box)
        assert (example.image[top:bottom, left:right] < 60).mean() < 0.03


def test_a_long_video_gives_a_bounded_number_of_examples():
    classes = [example.object_class for example in create_examples(frame_count=450)]
    assert classes.count("person") == classes.count("other") == MAX_EXAMPLES_PER_CLASS


def test_the_sampler_draws_the_classes_that_the_videos_lack():
    sampler, rng = ObjectSampler([create_examples()]), np.random.default_rng(0)
    crops, classes = zip(*(sampler.sample_crop(rng) for _ in range(200)), strict=True)
    assert set(classes) == set(OBJECT_CLASSES)
    assert np.stack(crops).shape == (200, CROP_SIZE, CROP_SIZE, 3)


def test_training_without_a_class_is_refused(tmp_path):
    with pytest.raises(UserError, match="no example of class vehicle"):
        fit_classifier([create_examples(ROWS[:1])], None, TrainingJob(tmp_path, tmp_path))


@pytest.mark.slow
def test_the_detector_finds_the_person(footage, tmp_path):
    [rows] = label_video(footage / "stationary/standing-person.mp4", tmp_path, 1000).values()
    [box] = [box for object_class, box in select_labels(rows) if object_class == "person"]
    assert box == pytest.approx((0.1, 0.15, 0.33, 1), abs=0.08)


@pytest.mark.slow
def test_fine_tuning_keeps_the_embedding_and_exports(footage, tmp_path, monkeypatch):
    video, checkpoint = footage / "stationary/standing-person.mp4", tmp_path / "objects"
    monkeypatch.setattr(detections, "detect_objects", lambda image: ROWS)
    label_video(video, checkpoint / "cache", 10)
    options = ["--from", "default", "--max-steps", "2", "--batch", "8", "--out", checkpoint]
    run_shiftwatch("train", "objects", video, *options)
    crops = torch.randn(2, 3, CROP_SIZE, CROP_SIZE)
    before, after = (load_object_classifier(path).network(crops) for path in (None, checkpoint))
    class_count = len(OBJECT_CLASSES)
    assert torch.equal(before[:, class_count:], after[:, class_count:])
    assert not torch.equal(before[:, :class_count], after[:, :class_count])
    run_shiftwatch("export", "--objects", checkpoint, "--out", tmp_path / "bundle")
    assert "; then" in load_bundle(tmp_path / "bundle").manifest.objects.trained_on
