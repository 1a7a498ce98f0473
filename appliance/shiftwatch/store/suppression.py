"""Suppresses anomalies that resemble one that a user has marked false. See docs/review.md."""

from typing import TYPE_CHECKING

from sqlalchemy import Connection, bindparam, select, text, update

from shiftwatch.core.descriptor import unpack_descriptor
from shiftwatch.store.schema import IS_EXAMPLE, events

if TYPE_CHECKING:
    from shiftwatch.store.example_index import ExampleIndex

MAX_EXAMPLE_COUNT = 500
"""The newest reviewed anomalies of one camera."""


def load_examples(connection: Connection, camera: str) -> ExampleIndex:
    from shiftwatch.store.example_index import Example, ExampleIndex  # imports NumPy

    query = select(*events.c[Example._fields]).filter_by(camera=camera).where(text(IS_EXAMPLE))
    query = query.order_by(events.c.started_at.desc()).limit(MAX_EXAMPLE_COUNT)
    return ExampleIndex(list(map(Example._make, connection.execute(query))))


def build_suppression_columns(example_id: str | None) -> dict[str, object]:
    return {"suppressed": example_id is not None, "suppressed_by": example_id}


def withdraw_example(connection: Connection, event_id: str) -> None:
    """Call it when the event's verdict is no longer false. Another example may take its place."""
    query = select(*events.c["id", "camera", "label", "score", "embedding"])
    if not (rows := connection.execute(query.filter_by(suppressed_by=event_id)).all()):
        return
    examples, updates = load_examples(connection, rows[0].camera), []
    for row in rows:
        descriptors = [unpack_descriptor(row.embedding)]
        example_id = examples.find_suppressor(row.label, row.score, descriptors)
        columns = build_suppression_columns(None if example_id == row.id else example_id)
        updates.append(columns | {"event_id": row.id})
    connection.execute(update(events).filter_by(id=bindparam("event_id")), updates)
