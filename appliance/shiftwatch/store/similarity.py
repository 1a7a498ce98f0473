"""Finds the events that look and move most like a given one, by an exhaustive scan."""

from collections.abc import Sequence

from sqlalchemy import Connection, func, select

from shiftwatch.core.descriptor import MOTION_VALUE_COUNT
from shiftwatch.core.errors import UserError
from shiftwatch.store.queries import Event, read_events
from shiftwatch.store.schema import events

DEFAULT_LIMIT, MAX_LIMIT = 20, 1000
CHUNK_ROWS = 10_000
# By descriptor value. Position counts little, because it means nothing in another view.
_MOTION_WEIGHTS = (0.05, 0.05, 0.05, 0.05, 0.1, 0.1, 0.2, 0.02, 0.02, 0.05)


def find_similar_events(
    connection: Connection, event: Event, limit: int, cameras: Sequence[str] = ()
) -> list[Event]:
    """Returns other events of `cameras`, or of every camera, nearest first."""
    import numpy as np  # imported lazily, because no other query needs it

    embedding = connection.scalar(select(events.c.embedding).filter_by(id=event.id))
    if not embedding:
        raise UserError(f"event {event.id[:8]} has no object or motion to compare")
    target = np.frombuffer(embedding, "<f2").astype(np.float32)
    weights = np.ones_like(target)
    weights[:MOTION_VALUE_COUNT] = _MOTION_WEIGHTS
    query = select(events.c.id, events.c.embedding).where(
        events.c.embedding.is_not(None),
        func.length(events.c.embedding) == len(embedding),
        events.c.id != event.id,
    )
    if cameras:
        query = query.where(events.c.camera.in_(cameras))
    query = query.with_hint(events, "INDEXED BY events_embeddings", "sqlite")
    nearest: list[tuple[float, str]] = []
    with connection.execute(query) as result:
        # The driver's own rows take half the time of SQLAlchemy's.
        while rows := result.cursor.fetchmany(CHUNK_ROWS):
            values = np.frombuffer(b"".join([row[1] for row in rows]), "<f2")
            distances = np.square(values.reshape(len(rows), -1) - target) @ weights
            nearest += [(float(distances[i]), rows[i][0]) for i in distances.argsort()[:limit]]
    ranks = {event_id: rank for rank, (_, event_id) in enumerate(sorted(nearest)[:limit])}
    matches = read_events(connection, events.c.id.in_(ranks))
    return sorted(matches, key=lambda match: ranks[match.id])
