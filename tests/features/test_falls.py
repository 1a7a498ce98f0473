"""Falls of a drawn figure, and of real people."""

import cv2
import numpy as np
import pytest

from shiftwatch.features.falls import FallDetector
from support.rule_events import find_event_starts

BACKGROUND = cv2.blur(np.random.default_rng(0).integers(120, 200, (96, 160), np.uint8), (3, 3))
STANDING, LYING, SITTING = (80, 20, 80), (130, 78, 80), (80, 40, 80)
"""The head's x and y, and the feet's x."""


def interpolate_poses(start, end, duration_s):
    return list(np.linspace(start, end, round(10 * duration_s)))


def measure_down_s(poses, is_person=True):
    detector, down_s = FallDetector(), 0
    for index, (head_x, head_y, feet_x) in enumerate(poses):
        luma = cv2.line(BACKGROUND.copy(), (int(head_x), int(head_y)), (int(feet_x), 80), 30, 14)
        for track in detector.update_falls(luma, index / 10, 160 / 96, lambda box: is_person):
            down_s = track.stationary_s
    return down_s


def test_fall_lasts_until_the_person_rises():
    poses = (
        interpolate_poses(STANDING, LYING, 0.9)
        + interpolate_poses(LYING, LYING, 5)
        + interpolate_poses(LYING, STANDING, 1)
    )
    assert 4.5 < measure_down_s(poses + interpolate_poses(STANDING, STANDING, 5)) < 6.5
    assert not measure_down_s(poses, is_person=False)


@pytest.mark.parametrize(
    "poses",
    [
        interpolate_poses(STANDING, LYING, 0.9)
        + interpolate_poses(LYING, STANDING, 1)
        + interpolate_poses(STANDING, STANDING, 5),
        interpolate_poses(STANDING, SITTING, 0.7) + interpolate_poses(SITTING, SITTING, 5),
        interpolate_poses(STANDING, LYING, 7) + interpolate_poses(LYING, LYING, 5),
    ],
    ids=["gets up", "sits", "lies down slowly"],
)
def test_other_descents_are_not_falls(poses):
    assert not measure_down_s(poses)


@pytest.mark.slow
def test_real_falls(backend, footage):
    counts = {
        label: sum(
            bool(find_event_starts(backend, path, {"type": "fall"}))
            for path in (footage / "falls" / label).iterdir()
        )
        for label in ("fall", "normal")
    }
    assert counts["fall"] >= 12
    assert counts["normal"] <= 1
