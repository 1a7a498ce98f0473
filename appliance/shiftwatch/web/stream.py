"""Server-sent events for events that begin and end."""

import asyncio
from collections.abc import AsyncIterator
from contextlib import suppress
from typing import Annotated

from fastapi import APIRouter, Depends, Header, Query, Request
from fastapi.sse import EventSourceResponse, ServerSentEvent
from sqlalchemy.exc import DBAPIError
from starlette.concurrency import run_in_threadpool

from shiftwatch.store.feed import POLL_INTERVAL_S, Change, EventFeed
from shiftwatch.web.context import AppContextDependency
from shiftwatch.web.filters import FilterQuery
from shiftwatch.web.scope import ScopeDependency
from shiftwatch.web.security import authenticate_request

router = APIRouter(tags=["events"])

RECONNECT_DELAY_MS = 2000


def _open_feed(
    context: AppContextDependency,
    scope: ScopeDependency,
    query: Annotated[FilterQuery, Query()],
    last_event_id: Annotated[int | None, Header(ge=0, lt=2**62)] = None,
) -> EventFeed:
    """Runs as a dependency, so an invalid filter is rejected before the response starts."""
    with context.open_connection() as connection:
        return EventFeed(connection, scope.build_filter(query), last_event_id)


@router.get("/events/stream", response_class=EventSourceResponse)
async def stream_events(
    context: AppContextDependency,
    request: Request,
    feed: Annotated[EventFeed, Depends(_open_feed)],
) -> AsyncIterator[ServerSentEvent]:
    """`event.began` and `event.ended` messages, each with the event as JSON.

    With `Last-Event-ID`, the stream starts with the events that began after that message.
    """

    def poll_changes() -> list[Change]:
        with context.open_connection() as connection:
            return feed.poll_changes(connection)

    yield ServerSentEvent(id=str(feed.cursor), retry=RECONNECT_DELAY_MS)
    with suppress(DBAPIError):  # the client reconnects and then receives the error response
        while not context.is_stopping():
            changes = await run_in_threadpool(poll_changes)
            if changes and request.state.principal != await run_in_threadpool(
                authenticate_request, context, request
            ):
                return  # the token was revoked, or the user's access has changed
            for change in changes:
                event_json = change.event.to_json()
                yield ServerSentEvent(id=str(change.cursor), event=change.type, data=event_json)
            await asyncio.sleep(POLL_INTERVAL_S)
