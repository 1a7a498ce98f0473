"""Per-receiver message queues. A message is inserted in the same transaction as its event.

A row with a NULL body is a placeholder for the `ended` message of an ongoing event. If the daemon
dies before the event ends, the next daemon replaces the placeholder with that message.
"""

import json
import logging
from collections.abc import Collection, Iterable

from sqlalchemy import Connection, delete, func, insert, select

from shiftwatch.core.clock import format_rfc3339
from shiftwatch.store.queries import Event, read_events
from shiftwatch.store.schema import events, outbox

log = logging.getLogger(__name__)

MAX_PENDING_MESSAGES = 10_000
_HAS_BODY = outbox.c.body.is_not(None)


def build_message(event: Event, change: str, page_url: str | None) -> str:
    """`change` is "began" or "ended". `page_url` is the review page's URL, if configured."""
    event_url = f"{page_url}/events/{event.id}" if page_url else None
    return json.dumps(
        {
            "id": f"{event.id}-{change}",
            "type": f"event.{change}",
            "timestamp": format_rfc3339(event.started_at if change == "began" else event.ended_at),
            "data": event.to_json() | {"url": event_url},
        }
    )


def enqueue_messages(
    connection: Connection,
    receivers: Iterable[str],
    event: Event,
    change: str,
    page_url: str | None,
) -> None:
    body = build_message(event, change, page_url)
    for receiver in receivers:
        key = {"receiver": receiver, "event_id": event.id}
        connection.execute(delete(outbox).filter_by(body=None, **key))
        connection.execute(insert(outbox).values(body=body, **key))
        if event.ongoing:
            connection.execute(insert(outbox).values(key))
        _drop_excess_messages(connection, receiver)


def enqueue_body(connection: Connection, receiver: str, body: str) -> None:
    """Enqueues a message that concerns no event."""
    connection.execute(insert(outbox).values(receiver=receiver, event_id="", body=body))
    _drop_excess_messages(connection, receiver)


def _drop_excess_messages(connection: Connection, receiver: str) -> None:
    numbers = select(outbox.c.number).filter_by(receiver=receiver).where(_HAS_BODY)
    excess_numbers = numbers.order_by(outbox.c.number.desc()).offset(MAX_PENDING_MESSAGES)
    for number in connection.scalars(excess_numbers).all():
        log.error(
            "%s: %d alerts are waiting, so the oldest is dropped", receiver, MAX_PENDING_MESSAGES
        )
        delete_message(connection, receiver, number)


def enqueue_pending_end_messages(connection: Connection, page_url: str | None) -> None:
    placeholders = select(outbox.c.receiver, outbox.c.event_id).filter_by(body=None)
    for receiver, event_id in connection.execute(placeholders.order_by(outbox.c.number)).all():
        connection.execute(
            delete(outbox).filter_by(receiver=receiver, event_id=event_id, body=None)
        )
        for event in read_events(connection, events.c.id == event_id):
            enqueue_messages(connection, [receiver], event, "ended", page_url)


def list_receivers_awaiting_end(connection: Connection, event_id: str) -> list[str]:
    query = select(outbox.c.receiver).filter_by(event_id=event_id, body=None)
    return list(connection.scalars(query))


def get_next_message(
    connection: Connection, receiver: str, excluded_numbers: Collection[int] = ()
) -> tuple[int, str] | None:
    """Returns the number and the body of the receiver's oldest message."""
    query = select(outbox.c.number, outbox.c.body).filter_by(receiver=receiver)
    query = query.where(_HAS_BODY, outbox.c.number.not_in(excluded_numbers))
    row = connection.execute(query.order_by(outbox.c.number).limit(1)).first()
    return (row.number, row.body) if row else None


def delete_message(connection: Connection, receiver: str, number: int) -> None:
    connection.execute(delete(outbox).filter_by(receiver=receiver, number=number))


def count_pending_messages(connection: Connection) -> dict[str, int]:
    query = select(outbox.c.receiver, func.count()).where(_HAS_BODY).group_by(outbox.c.receiver)
    return {row[0]: row[1] for row in connection.execute(query)}
