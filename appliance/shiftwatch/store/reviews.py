"""Validates and stores reviews, for the command line, the Python API and the REST API."""

from typing import TypedDict

from sqlalchemy import Connection, update

from shiftwatch.core.errors import UserError
from shiftwatch.store.queries import Event, get_event
from shiftwatch.store.schema import events
from shiftwatch.store.sites import is_hub
from shiftwatch.store.suppression import build_suppression_columns, withdraw_example

MAX_CLASS_LENGTH = 100


class Review(TypedDict, total=False):
    """An omitted key is left unchanged, except that `verdict` also replaces `verdict_label`."""

    verdict: str | None
    verdict_label: str | None
    pinned: bool


def _validate_review(review: Review) -> None:
    verdict = review.get("verdict")
    class_name = review.get("verdict_label") or ""
    if "verdict" not in review and "pinned" not in review and review.get("verdict_label") is None:
        raise UserError("give a verdict (real, false or none), or pin or unpin the event")
    if verdict not in ("real", "false", None):
        raise UserError(f"'{verdict}' is not a verdict. Use real, false or none")
    if len(class_name) > MAX_CLASS_LENGTH or not class_name.isprintable():
        raise UserError(f"a class needs 1 to {MAX_CLASS_LENGTH} printable characters")


def review_event(connection: Connection, event_id: str, review: Review) -> Event:
    """Applies `review` and returns the updated event. `event_id` may be a unique prefix."""
    _validate_review(review)
    event_id = get_event(connection, event_id).id
    columns = dict(review)
    if review.get("verdict") == "real" and not is_hub(connection):
        columns |= build_suppression_columns(None)
    if "verdict" in review or review.get("verdict_label") is not None:
        columns["verdict_label"] = review.get("verdict_label") or None
    else:
        columns.pop("verdict_label", None)
    connection.execute(update(events).filter_by(id=event_id).values(columns))
    if review.get("verdict", "false") != "false" and not is_hub(connection):
        withdraw_example(connection, event_id)
    return get_event(connection, event_id)


def describe_review(event: Event) -> str:
    parts = event.verdict or "no verdict", event.verdict_label, "pinned" if event.pinned else None
    return f"{event.id}: {', '.join(filter(None, parts))}"
