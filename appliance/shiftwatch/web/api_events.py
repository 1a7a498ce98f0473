"""Routes that list, read and review events."""

import hashlib
from typing import Annotated, cast

from fastapi import APIRouter, Header, HTTPException, Path, Query, Response
from fastapi.responses import FileResponse, JSONResponse
from pydantic import Field

from shiftwatch.api import build_event_details
from shiftwatch.store import queries, reviews, similarity
from shiftwatch.store.audit import record_actions
from shiftwatch.store.gaps import summarize_gaps
from shiftwatch.web import schemas
from shiftwatch.web.context import ADMIN_ONLY, AppContext, AppContextDependency
from shiftwatch.web.filters import FilterQuery, PagedFilterQuery, encode_cursor
from shiftwatch.web.scope import ScopeDependency, UserScope

router = APIRouter(tags=["events"])


class EventListQuery(PagedFilterQuery):
    limit: int = Field(50, ge=1, le=1000)


@router.get("/events", response_model=schemas.EventPage)
def list_events(
    context: AppContextDependency, scope: ScopeDependency, query: Annotated[EventListQuery, Query()]
) -> Response:
    """One page of events. To get the next, repeat the request with `cursor`."""
    event_filter = scope.build_filter(query)
    with context.open_connection() as connection:
        events = queries.find_page(connection, event_filter, query.limit + 1, query.decode_cursor())
        gap_summaries = summarize_gaps(context.query_gaps(connection, event_filter))
    page = events[: query.limit]
    next_cursor = encode_cursor(page[-1], event_filter) if len(events) > len(page) else None
    return JSONResponse(
        {
            "events": [event.to_json() for event in page],
            "next_cursor": next_cursor,
            "unwatched": [summary.to_json() for summary in gap_summaries],
        }
    )


@router.get("/gaps", response_model=list[schemas.Gap])
def list_gaps(
    context: AppContextDependency, scope: ScopeDependency, query: Annotated[FilterQuery, Query()]
) -> Response:
    """Every interval of the period in which a camera was not watched."""
    with context.open_connection() as connection:
        return JSONResponse(
            [gap.to_json() for gap in context.query_gaps(connection, scope.build_filter(query))]
        )


@router.get("/events/{event_id}", response_model=schemas.EventWithFrames)
def get_event(context: AppContextDependency, scope: ScopeDependency, event_id: str) -> Response:
    with context.open_connection() as connection:
        event = scope.get_event(connection, event_id)
        return JSONResponse(build_event_details(connection, event))


@router.patch("/events/{event_id}", response_model=schemas.Event, dependencies=ADMIN_ONLY)
def review_event(
    context: AppContextDependency, scope: ScopeDependency, event_id: str, review: schemas.Review
) -> Response:
    return JSONResponse(_store_reviews(context, scope, [event_id], review)[0].to_json())


@router.patch("/events", response_model=list[schemas.Event], dependencies=ADMIN_ONLY)
def review_events(
    context: AppContextDependency, scope: ScopeDependency, body: schemas.BulkReview
) -> Response:
    """Apply one review to several events, in one transaction."""
    return JSONResponse(
        [event.to_json() for event in _store_reviews(context, scope, body.ids, body.review)]
    )


def _store_reviews(
    context: AppContext, scope: UserScope, event_ids: list[str], review: schemas.Review
) -> list[queries.Event]:
    changes = cast(reviews.Review, review.model_dump(exclude_unset=True))
    with context.store.begin_transaction() as connection:
        events = [reviews.review_event(connection, event_id, changes) for event_id in event_ids]
    subjects = [(event.camera, reviews.describe_review(event)) for event in events]
    record_actions(scope.data_directory, scope.actor, "reviewed", subjects)
    return events


@router.get("/events/{event_id}/similar", response_model=list[schemas.Event])
def list_similar_events(
    context: AppContextDependency,
    scope: ScopeDependency,
    event_id: str,
    limit: Annotated[int, Query(ge=1, le=similarity.MAX_LIMIT)] = similarity.DEFAULT_LIMIT,
) -> Response:
    """The events that look and move most like this one, nearest first."""
    with context.open_connection() as connection:
        event = scope.get_event(connection, event_id)
        matches = similarity.find_similar_events(connection, event, limit, scope.principal.cameras)
    return JSONResponse([match.to_json() for match in matches])


@router.get("/events/{event_id}/frames/{number}.jpg", response_class=Response)
def get_frame(
    context: AppContextDependency,
    scope: ScopeDependency,
    event_id: str,
    number: Annotated[int, Path(ge=0, lt=2**31)],
    if_none_match: Annotated[str | None, Header(include_in_schema=False)] = None,
) -> Response:
    with context.open_connection() as connection:
        jpeg = queries.get_jpeg(connection, scope.get_event(connection, event_id).id, number)
    if not jpeg:
        raise HTTPException(404, "the event has no frame of that number")
    # Revalidated on every use, because applying a privacy mask rewrites stored frames.
    etag = f'"{hashlib.sha256(jpeg).hexdigest()[:32]}"'
    headers = {"cache-control": "private, no-cache", "etag": etag}
    if if_none_match == etag:
        return Response(status_code=304, headers=headers)
    return Response(jpeg, headers=headers, media_type="image/jpeg")


@router.get("/events/{event_id}/clip.mp4", response_class=Response)
def get_clip(context: AppContextDependency, scope: ScopeDependency, event_id: str) -> Response:
    with context.open_connection() as connection:
        event = scope.get_event(connection, event_id)
    if context.hub and event.clip:
        raise HTTPException(404, f"the clip stays on the gateway at {event.site}")
    if not (path := queries.get_clip_path(context.store.clips_root, event)):
        raise HTTPException(404, "this event has no clip")
    return FileResponse(path, media_type="video/mp4")
