"""The cues that score tracks, on synthetic tracks in a view with no optical flow."""

from dataclasses import replace
from datetime import datetime, timedelta

import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st

from shiftwatch.cues.interaction_gate import InteractionGate
from shiftwatch.cues.interface import CueWindow, FrameCues
from shiftwatch.features.extractor import FrameFeatures
from shiftwatch.features.grid import ZERO_GRID
from shiftwatch.features.optical_flow import ZERO_FLOW
from shiftwatch.features.tracks import OBJECT_CLASSES, Box
from shiftwatch.scoring.baseline import Baseline
from shiftwatch.scoring.scorer import LearningMode, Scorer
from shiftwatch.scoring.serialization import deserialize_baseline, serialize_baseline
from shiftwatch.video.sampling import Frame
from support.synthetic_frames import BLANK_FRAME, PERSON

STILL_OUTPUTS = {"speed": ZERO_GRID, "predictor": ZERO_GRID, "tar": np.float32([0.99, 0.01])}
MONDAY = datetime.fromisoformat("2026-06-01T10:00")
STEP_S = 0.5


def cross(direction=1, scale=1, **changes):
    """Returns the tracks of each frame of one 10 s crossing."""
    track = replace(PERSON, velocity=(0.1 * direction, 0), origin=(direction < 0, 0.7), **changes)
    return [
        (replace(track, box=Box(x - 0.02 * scale, 0.7 - 0.2 * scale, x + 0.02 * scale, 0.7)),)
        for x in np.linspace(0.025, 0.975, 20)[::direction]
    ]


def stand(duration_s, *others, **changes):
    track = replace(PERSON, velocity=(0, 0), relative_speed=0, **changes)
    return [(replace(track, stationary_s=t), *others) for t in np.arange(0, duration_s, STEP_S)]


def stay_empty(duration_s):
    return [()] * round(duration_s / STEP_S)


def feed_tracks(baseline, frames, learning_mode=LearningMode.FROZEN, start=MONDAY):
    """Returns the reason at the start of each alarm."""
    scorer, reasons, was_active = (
        Scorer(baseline, ("normal", "fight"), 10, learning_mode),
        [],
        False,
    )
    for index, tracks in enumerate(frames):
        time_s = index * STEP_S
        unix_time = start.timestamp() + time_s
        window = CueWindow(STILL_OUTPUTS, (STILL_OUTPUTS,), tracks, (tracks,), unix_time)
        result = scorer.score_frame(
            FrameCues(Frame(time_s, time_s, index, None, None), window), "day"
        )
        if result.triggers and not was_active:
            reasons.append(result.explanation.reason)
        was_active = bool(result.triggers)
    scorer.end_stream()
    return reasons


def learn_tracks(frames, baseline=None, start=MONDAY):
    baseline = baseline or Baseline()
    feed_tracks(baseline, frames, LearningMode.TRAINING, start)
    return baseline


def list_labels(baseline, frames, start=MONDAY):
    return [reason.label for reason in feed_tracks(baseline, frames, start=start)]


@pytest.fixture(scope="module")
def walkway():
    """People cross from left to right for ten minutes. The baseline has been stored."""
    return deserialize_baseline(serialize_baseline(learn_tracks(cross() * 60)))


@pytest.mark.parametrize(
    ("frames", "labels"),
    [
        (cross(), []),
        (cross(scale=2), []),
        (cross(object_class="bicycle", class_confidence=0.45), []),
        (cross(object_class="other", scale=3), ["unusual_object"]),
        (cross(direction=-1), ["wrong_way"]),
        (cross(relative_speed=2.5), ["fast"]),
        (stand(15), []),
        (stand(60), ["stationary"]),
        (stand(600), ["stationary"]),
        (stand(15, object_class="other", parent_id=2, distance=0), ["stationary"]),
        (stand(15, replace(PERSON, track_id=2), object_class="other", parent_id=2, distance=0), []),
    ],
)
def test_walkway(walkway, frames, labels):
    assert list_labels(walkway, frames) == labels


def test_rare_class_is_named_with_the_usual_ones(walkway):
    [reason] = feed_tracks(walkway, cross(object_class="bicycle"))
    assert reason.text == "a bicycle, where there are usually only people"


def test_what_was_learnt_is_usual():
    frames = (cross() * 3 + cross(-1, object_class="bicycle")) * 15 + stand(100)
    assert not feed_tracks(learn_tracks(frames), frames)


def test_any_object_in_an_empty_view_is_one_event():
    frames = cross(relative_speed=0.1)[:10] + stand(10) + cross(relative_speed=0.1)[10:]
    assert list_labels(learn_tracks(stay_empty(130)), frames) == ["presence"]


@pytest.mark.parametrize(("track_id", "alarm_count"), [(1, 1), (2, 2)])
def test_pause_in_an_anomaly_splits_it_only_if_the_object_differs(walkway, track_id, alarm_count):
    fast, usual = cross(relative_speed=3), cross()
    other = cross(relative_speed=3, track_id=track_id, scale=1.1)
    ending = [
        {item.track_id: item for item in a + b}.values() for a, b in zip(usual, other, strict=True)
    ]
    frames = fast[:3] + usual[3:15] + list(map(tuple, ending[15:]))
    assert len(feed_tracks(walkway, frames)) == alarm_count


def test_repeated_loitering_is_not_learnt_without_adaptation():
    baseline = learn_tracks(cross() * 60)
    for _ in range(10):
        assert feed_tracks(baseline, stand(100) + stay_empty(5), LearningMode.LIVE)
    assert baseline.adaptation is None


def test_new_cues_stay_off_in_an_older_baseline_until_they_have_learnt():
    baseline = learn_tracks(stay_empty(130))
    for key, counts in baseline.profiles["day"].counts.items():
        counts *= key.startswith(("speed.", "predictor.", "tar.", "threshold"))
    assert not list_labels(learn_tracks(stay_empty(60), baseline), cross())
    assert list_labels(learn_tracks(stay_empty(600), baseline), cross()) == ["presence"]


@pytest.mark.parametrize(
    ("day_count", "day", "hour", "labels"),
    [
        (2, 2, 3, []),
        (3, 3, 3, ["unusual_time"]),
        (3, 3, 10, []),
        (3, 3, 16, []),
        (7, 12, 10, []),
        (21, 26, 10, ["unusual_time"]),
        (21, 25, 10, []),
    ],
)
def test_time_is_unusual_once_it_has_been_seen_empty_often_enough(day_count, day, hour, labels):
    """People pass at 10:00 on weekdays. 03:00 is observed too, and 16:00 never."""
    baseline = Baseline()
    for index in range(day_count):
        start = MONDAY + timedelta(days=index)
        learn_tracks(stay_empty(10), baseline, start.replace(hour=3))
        learn_tracks(cross() * 4 if index % 7 < 5 else stay_empty(10), baseline, start)
    assert list_labels(baseline, cross(), MONDAY.replace(hour=hour) + timedelta(days=day)) == labels


@given(
    st.lists(st.floats(0, 1), min_size=4, max_size=4),
    st.tuples(st.floats(-3, 3), st.floats(-3, 3)),
    st.sampled_from(OBJECT_CLASSES),
    st.floats(0, 1000),
)
def test_any_box_is_scored_and_learnt(walkway, edges, velocity, object_class, stationary_s):
    (left, right), (top, bottom) = sorted(edges[:2]), sorted(edges[2:])
    changes = {"velocity": velocity, "object_class": object_class, "stationary_s": stationary_s}
    frames = [(replace(PERSON, box=Box(left, top, right, bottom), **changes),)]
    assert len(feed_tracks(walkway, frames)) <= 1
    assert learn_tracks(frames).observed_s == pytest.approx(0.1)


def test_gate_rules_out_a_fight_only_for_separate_single_people():
    def allows_interaction(*frames, flow=ZERO_FLOW):
        gate = InteractionGate()
        return [gate.allows_interaction(FrameFeatures(BLANK_FRAME, None, flow, f)) for f in frames][
            -1
        ]

    fallen = replace(PERSON, box=Box(0.42, 0.62, 0.56, 0.7), aspect_ratio=0.4)
    far, near = (replace(PERSON, track_id=2, box=Box(x, 0.5, x + 0.04, 0.7)) for x in (0.8, 0.54))
    assert not allows_interaction((PERSON,))
    assert not allows_interaction((PERSON,), (fallen,))
    assert not allows_interaction((PERSON, far))
    assert allows_interaction((PERSON, near))
    assert allows_interaction((fallen,)), "a box that was never upright may hold two people"
    assert allows_interaction((PERSON,), (replace(fallen, box=Box(0.4, 0.5, 0.6, 0.7)),))
    assert allows_interaction((PERSON,), flow=ZERO_FLOW + 1)
