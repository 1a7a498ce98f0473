"""Streamed CSV and ZIP downloads."""

import io
import threading
from collections.abc import Callable, Iterator, Sequence
from itertools import batched
from typing import Annotated, Any

from fastapi import APIRouter, HTTPException, Query, Response
from fastapi.responses import StreamingResponse
from pydantic import Field
from sqlalchemy import Connection
from starlette.types import Receive, Scope, Send

from shiftwatch.core.csv_output import write_csv
from shiftwatch.evidence.archive import MAX_EVENTS, Evidence, select_events, stream_archive
from shiftwatch.store.gaps import Gap
from shiftwatch.store.queries import EVENT_FIELDS, Event, find_events
from shiftwatch.web.context import AppContext, AppContextDependency
from shiftwatch.web.filters import FilterQuery
from shiftwatch.web.scope import ScopeDependency, UserScope

router = APIRouter(tags=["downloads"], default_response_class=Response)

MAX_CONCURRENT_DOWNLOADS = 6
ROWS_PER_CHUNK = 500
_download_semaphore = threading.Semaphore(MAX_CONCURRENT_DOWNLOADS)


class ExportQuery(FilterQuery):
    id: list[str] = Field([], max_length=MAX_EVENTS, description="Only these events.")
    also: list[str] = Field(
        [], max_length=MAX_EVENTS, description="These too, whatever the filter."
    )


def _find_exported_events(
    connection: Connection, scope: UserScope, query: ExportQuery
) -> Iterator[Event]:
    named = dict.fromkeys(
        scope.get_event(connection, event_id) for event_id in query.id + query.also
    )
    yield from named
    if not query.id:
        named_ids = {event.id for event in named}
        matches = find_events(connection, scope.build_filter(query))
        yield from (event for event in matches if event.id not in named_ids)


class _DownloadResponse(StreamingResponse):
    """Holds a database connection until the client finishes, so concurrency is limited."""

    def __init__(
        self,
        context: AppContext,
        file_name: str,
        generate_chunks: Callable[[Connection], Iterator[bytes]],
        gaps: Sequence[Gap] = (),
    ) -> None:
        self._context, self._generate_chunks = context, generate_chunks
        headers = {
            "content-disposition": f'attachment; filename="shiftwatch-{file_name}"',
            "shiftwatch-gaps": str(len(gaps)),
        }
        media_type = "text/csv" if file_name.endswith(".csv") else "application/zip"
        super().__init__(self._iterate_chunks(), headers=headers, media_type=media_type)

    def _iterate_chunks(self) -> Iterator[bytes]:
        yield from self._generate_chunks(self._connection)

    async def __call__(self, scope: Scope, receive: Receive, send: Send) -> None:
        if not _download_semaphore.acquire(blocking=False):
            raise HTTPException(
                429, f"{MAX_CONCURRENT_DOWNLOADS} downloads are running. Try again shortly"
            )
        try:
            with self._context.open_connection() as self._connection:
                await super().__call__(scope, receive, send)
        finally:
            _download_semaphore.release()


def _encode_csv(rows: Sequence[dict[str, Any]]) -> bytes:
    buffer = io.StringIO()
    write_csv(rows, EVENT_FIELDS, buffer)
    return buffer.getvalue().encode()


@router.get("/events.csv")
def export_csv(
    context: AppContextDependency, scope: ScopeDependency, query: Annotated[ExportQuery, Query()]
) -> Response:
    """All matching events. The `Shiftwatch-Gaps` header is the gap count; see `/api/gaps`."""
    event_filter = scope.build_filter(query)

    def generate_chunks(connection: Connection) -> Iterator[bytes]:
        rows = (event.to_json() for event in _find_exported_events(connection, scope, query))
        yield _encode_csv([])
        for batch in batched(rows, ROWS_PER_CHUNK, strict=False):
            _header, _, body = _encode_csv(batch).partition(b"\n")
            yield body

    scope.record_action("exported", detail=f"CSV: {query.model_dump_json(exclude_defaults=True)}")
    with context.open_connection() as connection:
        for event_id in query.id + query.also:  # an unknown id fails before the response starts
            scope.get_event(connection, event_id)
        return _DownloadResponse(
            context, "events.csv", generate_chunks, context.query_gaps(connection, event_filter)
        )


@router.get("/evidence.zip")
def export_evidence(
    context: AppContextDependency, scope: ScopeDependency, query: Annotated[ExportQuery, Query()]
) -> Response:
    """The frames and clips of every match, with a report and a signed SHA-256 manifest."""
    event_filter = scope.build_filter(query)
    with context.open_connection() as connection:
        events = select_events(_find_exported_events(connection, scope, query))
        evidence = (
            Evidence(events)
            if query.id
            else Evidence(events, context.query_gaps(connection, event_filter), event_filter)
        )
    return _build_archive_response(context, scope, "evidence.zip", evidence)


@router.get("/events/{event_id}/evidence.zip", name="export_one")
def export_event_evidence(
    context: AppContextDependency, scope: ScopeDependency, event_id: str
) -> Response:
    with context.open_connection() as connection:
        event = scope.get_event(connection, event_id)
    return _build_archive_response(context, scope, f"{event.id[:8]}.zip", Evidence([event]))


def _build_archive_response(
    context: AppContext, scope: UserScope, file_name: str, evidence: Evidence
) -> Response:
    from shiftwatch.evidence.signature import load_device_key  # takes 9 MB

    key = load_device_key(context.data_directory)
    short_ids = " ".join(event.id[:8] for event in evidence.events)
    scope.record_action("exported", detail=f"{len(evidence.events)} event(s): {short_ids}")
    return _DownloadResponse(
        context,
        file_name,
        lambda connection: stream_archive(connection, context.store.clips_root, evidence, key),
        evidence.gaps,
    )
