import pytest

from shiftwatch.core.errors import UserError
from shiftwatch.store.database import Database
from shiftwatch.store.reviews import review_event
from support.store_fixtures import add_event


@pytest.fixture
def apply_review(tmp_path):
    with Database(tmp_path, create=True) as database:
        event_id = add_event(database, frames=0)

        def apply_review(**review):
            with database.begin_transaction() as connection:
                event = review_event(connection, event_id[:8], review)
            return event.verdict, event.verdict_label, event.pinned

        yield apply_review


def test_omitted_fields_are_unchanged_and_a_verdict_replaces_the_class(apply_review):
    assert apply_review(verdict="real", verdict_label="fight") == ("real", "fight", False)
    assert apply_review(pinned=True, verdict_label=None) == ("real", "fight", True)
    assert apply_review(verdict="false") == ("false", None, True)
    assert apply_review(verdict_label="cat") == ("false", "cat", True)
    assert apply_review(verdict_label="") == ("false", None, True)


def test_invalid_reviews_are_rejected(apply_review):
    for review, message in (
        ({}, "give a verdict"),
        ({"verdict": "maybe"}, "is not a verdict"),
        ({"verdict": "real", "verdict_label": "x" * 101}, "1 to 100 printable"),
        ({"verdict": "real", "verdict_label": "a\nb"}, "1 to 100 printable"),
    ):
        with pytest.raises(UserError, match=message):
            apply_review(**review)
