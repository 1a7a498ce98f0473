"""Stored baselines: one per camera and weights digest, because scores depend on the weights."""

from collections.abc import Iterator

from sqlalchemy import Connection, delete, func, insert, select

from shiftwatch.core.records import EventKind, generate_id
from shiftwatch.store.schema import baselines, events


def load_baseline(
    connection: Connection, camera: str, weights_digest: str
) -> tuple[bytes, str] | None:
    """Returns the serialized baseline and its revision."""
    query = select(baselines.c.data, baselines.c.revision).filter_by(
        camera=camera, weights=weights_digest
    )
    row = connection.execute(query).first()
    return (row.data, row.revision) if row else None


def save_baseline(
    connection: Connection,
    camera: str,
    weights_digest: str,
    data: bytes,
    revision: str | None = None,
) -> None:
    """If `revision` is None, stores `data` under a new revision. Otherwise stores it only if that
    revision is current, so that a running daemon cannot overwrite the result of `learn`.
    """
    key = {"camera": camera, "weights": weights_digest}
    stored_revision = connection.scalar(select(baselines.c.revision).filter_by(**key))
    if revision is None or stored_revision in (None, revision):
        connection.execute(delete(baselines).filter_by(**key))
        connection.execute(
            insert(baselines).values(data=data, revision=revision or generate_id(), **key)
        )


def iterate_baselines(connection: Connection) -> Iterator[tuple[str, bytes]]:
    """Yields the camera name and serialized data of every baseline."""
    yield from connection.execute(select(baselines.c.camera, baselines.c.data))


def list_cameras_with_baseline(connection: Connection) -> list[str]:
    return list(connection.scalars(select(baselines.c.camera).distinct()))


def find_latest_real_event(connection: Connection, camera: str, kind: EventKind) -> float | None:
    """Returns the Unix time at which the camera's latest live event marked real ended."""
    query = select(func.max(events.c.ended_at))
    ended_at: float | None = connection.scalar(
        query.filter_by(camera=camera, kind=kind, verdict="real", file=None)
    )
    return ended_at
