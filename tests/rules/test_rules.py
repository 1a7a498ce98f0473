"""Rules on synthetic tracks, five frames a second."""

from dataclasses import replace
from datetime import datetime

import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st

from shiftwatch.config.rules import RuleSetConfig
from shiftwatch.cues.interface import CueWindow, FrameCues
from shiftwatch.features.tracks import Box
from shiftwatch.rules.evaluator import RuleEvaluator
from shiftwatch.rules.subjects import matches_classes
from shiftwatch.video.sampling import Frame
from support.synthetic_frames import PERSON

RATE_HZ = 5
GEOMETRY = {
    "zones": {"gate": [[0.5, 0], [1, 0], [1, 1], [0.5, 1]]},
    "lines": {"fence": [[0.5, 0.5], [0.5, 1]]},
}
BAG = replace(
    PERSON,
    track_id=9,
    box=Box(0.7, 0.65, 0.74, 0.7),
    aspect_ratio=0.7,
    distance=0,
    parent_id=1,
    object_class="other",
)


def walk(start_x, end_x, duration_s=4, bottom=0.7, **changes):
    track = replace(PERSON, origin=(start_x, bottom), **changes)
    return [
        (replace(track, box=Box(x - 0.02, bottom - 0.2, x + 0.02, bottom)),)
        for x in np.linspace(start_x, end_x, round(duration_s * RATE_HZ))
    ]


def wait(duration_s, *tracks):
    return [tracks] * round(duration_s * RATE_HZ)


def add_track(frames, track):
    return [(*tracks, track) for tracks in frames]


def find_events(frames, start="2026-06-01T12:00", **rule):
    """Returns the time and the reason at which each event begins."""
    evaluator = RuleEvaluator(RuleSetConfig(**GEOMETRY, rules={"rule": rule}))
    events, start_at = {}, datetime.fromisoformat(start).timestamp()
    for index, tracks in enumerate(frames):
        time_s = index / RATE_HZ
        window = CueWindow({}, (), tracks, (tracks,), start_at + time_s)
        for trigger in evaluator.evaluate_frame(
            FrameCues(Frame(time_s, time_s, 0, None, None), window)
        ):
            if trigger.key not in events:
                events[trigger.key] = (round(time_s), trigger.explanation.reason.text)
    return list(events.values())


def test_intrusion_fires_on_the_hundredth_visit_as_on_the_first():
    visits = [tracks for n in range(1, 101) for tracks in walk(0, 1, track_id=n) + wait(4)]
    events = find_events(visits, type="intrusion", zone="gate")
    assert events == [(2 + 8 * n, "a person in gate") for n in range(100)]


@pytest.mark.parametrize(
    ("changes", "event_count"),
    [
        ({"object_class": "animal", "class_confidence": 0.9}, 0),
        ({"object_class": "animal", "class_confidence": 0.6}, 1),
        ({"object_class": "other", "class_confidence": 0.9}, 1),
        ({"bottom": 1.0}, 1),
    ],
)
def test_intrusion_errs_towards_alerting(changes, event_count):
    assert len(find_events(walk(0, 1, **changes), type="intrusion", zone="gate")) == event_count


def test_parked_vehicle_is_one_event_and_hides_no_later_person():
    [vehicle] = walk(0.8, 0.8, track_id=7, object_class="vehicle")[0]
    frames = wait(200, vehicle) + add_track(walk(0, 1), vehicle)
    events = find_events(frames, type="intrusion", zone="gate")
    assert events == [(0, "a vehicle in gate"), (202, "a person in gate")]


@pytest.mark.parametrize(("start", "expected"), [("12:00", []), ("21:59:50", [10]), ("03:00", [0])])
def test_schedule(start, expected):
    events = find_events(
        wait(20, PERSON), f"2026-06-01T{start}", type="intrusion", schedule="22:00-06:00"
    )
    assert [time_s for time_s, _ in events] == expected


@pytest.mark.parametrize(
    ("frames", "direction", "event_count"),
    [
        (walk(1, 0), "left", 1),
        (walk(0, 1), "left", 0),
        (walk(0, 1), "right", 1),
        (walk(0, 1) + walk(1, 1) + walk(1, 0), "any", 2),
        (walk(0, 1, bottom=0.3), "any", 0),
        (walk(0.45, 1)[4:], "any", 1),
        (walk(0, 0.495) + (walk(0.495, 0.505, 1) + walk(0.505, 0.495, 1)) * 5, "any", 0),
    ],
)
def test_line_crossing(frames, direction, event_count):
    events = find_events(frames, type="line_crossing", line="fence", direction=direction)
    assert [reason for _, reason in events] == ["a person crossed fence"] * event_count


@given(st.lists(st.sampled_from([0.1, 0.3, 0.7, 0.9]), min_size=2, max_size=6))
def test_each_change_of_side_is_one_crossing(positions):
    frames = walk(positions[0], positions[0], 1)
    for start_x, end_x in zip(positions, positions[1:], strict=False):  # noqa: RUF007
        frames += walk(start_x, end_x, 1) + walk(end_x, end_x, 6)
    crossing_count = np.count_nonzero(np.diff(np.array(positions) > 0.5))
    assert len(find_events(frames, type="line_crossing", line="fence")) == crossing_count


def test_loitering_survives_a_lost_track_and_restarts_after_leaving():
    rule = {"type": "loitering", "zone": "gate", "duration_s": 20}
    interrupted = walk(0.7, 0.8, 15) + wait(2) + walk(0.8, 0.7, 15, track_id=2)
    assert find_events(interrupted, **rule) == [(20, "a person loitering in gate")]
    assert not find_events((walk(0.7, 0.8, 15) + walk(0.2, 0.2, 5)) * 3, **rule)
    assert not find_events(wait(60, BAG), **rule)


def test_bag_is_abandoned_only_once_its_owner_has_gone():
    beside = add_track(walk(0.68, 0.68, 60), BAG)
    rule = {"type": "abandoned_object", "duration_s": 10}
    assert not find_events(beside, **rule)
    assert find_events(beside + wait(15, BAG), **rule) == [(70, "an object left in view")]
    assert not find_events(wait(60, replace(PERSON, distance=0, parent_id=5)), **rule)


def test_occupancy_counts_people_and_not_bags():
    evaluator = RuleEvaluator(RuleSetConfig(**GEOMETRY))
    tracks = (*walk(0.8, 0.8)[0], *walk(0.2, 0.2, track_id=2)[0], BAG)
    evaluator.evaluate_frame(
        FrameCues(Frame(0, 0, 0, None, None), CueWindow({}, (), tracks, (tracks,)))
    )
    assert evaluator.count_occupants() == {"gate": 1}


def test_small_fragment_at_the_border_needs_a_certain_class():
    box = Box(0.7, 0, 0.8, 0.05)
    fragment = replace(
        PERSON, box=box, origin=(0.75, 0.03), touches_border=True, class_confidence=0.4
    )
    assert not matches_classes(fragment, ("person",))
    for changes in ({"class_confidence": 0.9}, {"origin": (0.2, 0.05)}, {"touches_border": False}):
        assert matches_classes(replace(fragment, **changes), ("person",))
