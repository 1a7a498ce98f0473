"""Suppression by reviews, and the search for similar events."""

import pytest

from shiftwatch.core.descriptor import Descriptor
from shiftwatch.store.database import Database
from shiftwatch.store.queries import get_event
from shiftwatch.store.reviews import review_event
from shiftwatch.store.similarity import find_similar_events
from support.store_fixtures import add_event

CYCLIST = Descriptor(0.1, 0.4, 0.4, 0.6, -4, -3, 1, 1, 0, 2, (1.0, 0.0))


@pytest.fixture
def database(tmp_path):
    with Database(tmp_path, create=True) as database:
        yield database


def add_object(database, descriptor=CYCLIST, **columns):
    return add_event(database, frames=0, descriptors=(descriptor,), **columns)


def get_suppressor(database, event_id):
    with database.open_connection() as connection:
        event = get_event(connection, event_id)
    assert event.suppressed == bool(event.suppressed_by)
    return event.suppressed_by


def set_verdict(database, event_id, verdict):
    with database.begin_transaction() as connection:
        review_event(connection, event_id, {"verdict": verdict})


def test_false_verdict_suppresses_repeats_until_it_is_withdrawn(database):
    example_id = add_object(database, verdict="false")
    repeat_id = add_object(database, CYCLIST._replace(log_speed=1.2, left=0.2))
    assert get_suppressor(database, repeat_id) == example_id
    set_verdict(database, example_id, None)
    assert get_suppressor(database, repeat_id) is None
    assert get_suppressor(database, add_object(database)) is None


@pytest.mark.parametrize(
    "difference",
    [
        {"camera": "Yard"},
        {"kind": "rule", "rule": "night"},
        {"kind": "tamper"},
        {"label": "fight"},
        {"descriptor": CYCLIST._replace(class_index=1)},
        {"descriptor": CYCLIST._replace(appearance=(0.0, 1.0))},
        {"descriptor": CYCLIST._replace(log_width=-2)},
        {"descriptor": CYCLIST._replace(log_speed=3)},
        {"descriptor": CYCLIST._replace(left=0.8, right=0.9)},
    ],
)
def test_different_incident_is_not_suppressed(database, difference):
    add_object(database, verdict="false")
    assert get_suppressor(database, add_object(database, **difference)) is None


def test_event_with_a_second_unknown_object_is_not_suppressed(database):
    add_object(database, verdict="false")
    event_id = add_event(database, descriptors=(CYCLIST, CYCLIST._replace(log_width=-2)))
    assert get_suppressor(database, event_id) is None


def test_real_verdict_ends_suppression_for_it_and_its_like(database):
    add_object(database, verdict="false")
    faster = CYCLIST._replace(log_speed=1.4)
    event_id = add_object(database, faster)
    assert get_suppressor(database, event_id)
    set_verdict(database, event_id, "real")
    assert get_suppressor(database, event_id) is None
    assert get_suppressor(database, add_object(database, faster)) is None


def test_similar_events_are_ordered_by_distance_across_cameras(database):
    appearances = [(0.0, 1.0), (1.0, 0.0), (0.8, 0.6)]
    far, same, near = (
        add_object(database, CYCLIST._replace(appearance=item), camera="Yard")
        for item in appearances
    )
    event_id = add_object(database)
    with database.open_connection() as connection:
        matches = find_similar_events(connection, get_event(connection, event_id), 10)
    assert [event.id for event in matches] == [same, near, far]


def test_a_remaining_example_takes_over_only_the_events_that_match_it(database):
    example_id = add_object(database, verdict="false")
    slow_id, wide_id = (
        add_object(database, CYCLIST._replace(**change))
        for change in ({"log_speed": 0.2}, {"log_width": -3.2})
    )
    other_id = add_object(database, CYCLIST._replace(log_width=-4.5), verdict="false")
    set_verdict(database, example_id, None)
    assert get_suppressor(database, slow_id) == other_id
    assert get_suppressor(database, wide_id) is None


def test_untracked_motion_with_a_much_higher_score_is_not_suppressed(database):
    motion = CYCLIST._replace(class_index=-1, appearance=())
    example_id = add_object(database, motion, verdict="false", score=1.5)
    assert get_suppressor(database, add_object(database, motion, score=2.9)) == example_id
    assert get_suppressor(database, add_object(database, motion, score=3.1)) is None
