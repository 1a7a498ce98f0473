"""HTML routes for events and cameras."""

from functools import partial
from operator import attrgetter
from typing import Annotated, Any
from urllib.parse import urlencode

from fastapi import APIRouter, Query, Request, Response
from fastapi.responses import RedirectResponse
from sqlalchemy import Connection

from shiftwatch.store import aggregates, queries, sites
from shiftwatch.store.gaps import summarize_gaps
from shiftwatch.store.queries import Event
from shiftwatch.store.search import list_distinct_values
from shiftwatch.store.similarity import find_similar_events
from shiftwatch.web import api_cameras, timeline
from shiftwatch.web.context import AppContextDependency
from shiftwatch.web.filters import FilterQuery, PagedFilterQuery, encode_cursor
from shiftwatch.web.rendering import render_template
from shiftwatch.web.scope import ScopeDependency

router = APIRouter()
camera_router = APIRouter()

PAGE_SIZE, MAX_COUNT = 48, 999
BURST_INTERVAL_S, MIN_BURST_SIZE = 120.0, 3
SETTLED_S = 120.0
"""Copy of the constant in `scoring.baseline`, whose import would load NumPy and OpenCV."""


def _build_query_string(query: FilterQuery, **changes: Any) -> str:
    """Return the query string of `query` with `changes` applied; None removes a parameter."""
    values = {
        name: value
        for name, value in (query.get_active_filters() | changes).items()
        if value is not None
    }
    return f"?{urlencode(values, doseq=True)}" if values else ""


def _group_bursts(events: list[Event]) -> list[list[Event]]:
    """Groups neighbours of one camera and label that are within BURST_INTERVAL_S of each other."""
    groups: list[list[Event]] = []
    for event in events:
        newer = groups[-1][-1] if groups else None
        get_key = attrgetter("site", "camera", "kind", "label", "rule", "suppressed")
        if (
            newer
            and get_key(newer) == get_key(event)
            and newer.started_at - event.ended_at < BURST_INTERVAL_S
        ):
            groups[-1].append(event)
        else:
            groups.append([event])
    return [
        part
        for group in groups
        for part in ([group] if len(group) >= MIN_BURST_SIZE else [[event] for event in group])
    ]


def _build_card_variables(
    connection: Connection, events: list[Event], has_bursts: bool
) -> dict[str, Any]:
    return {
        "events": events,
        "bursts": _group_bursts(events) if has_bursts else [[event] for event in events],
        "regions": aggregates.query_best_regions(
            connection, [(event.id, event.best_frame) for event in events]
        ),
        "media_deleted_ids": {
            event.id
            for event in events
            if not event.frames and queries.get_media_deletion_time(connection, event.id)
        },
    }


@router.get("/")
def show_events_page(
    context: AppContextDependency,
    scope: ScopeDependency,
    request: Request,
    query: Annotated[PagedFilterQuery, Query()],
) -> Response:
    event_filter, principal = scope.build_filter(query), scope.principal
    with context.open_connection() as connection:
        cameras = list(filter(principal.can_view, aggregates.list_camera_names(connection)))
        matches = queries.find_page(connection, event_filter, PAGE_SIZE + 1, query.decode_cursor())
        if (
            context.is_daemon_child
            and principal.is_admin
            and not (cameras or matches or request.url.query)
        ):
            return RedirectResponse("/setup", 303)
        events = matches[:PAGE_SIZE]
        gaps = context.query_gaps(connection, event_filter)
        return render_template(
            request,
            "events.html",
            **_build_card_variables(connection, events, query.order == "newest"),
            cursor=encode_cursor(events[-1], event_filter) if len(matches) > PAGE_SIZE else None,
            unreviewed_count=aggregates.count_unreviewed(connection, event_filter, MAX_COUNT + 1),
            max_count=MAX_COUNT,
            gap_summaries=summarize_gaps(gaps),
            gaps=sorted(gaps, key=lambda gap: -gap.started_at),
            cameras=cameras,
            gateways=[] if principal.cameras else sites.list_gateways(connection),
            lane_names=timeline.list_lane_names(connection, event_filter)[1],
            labels=list_distinct_values(connection, "label"),
            query=query,
            build_query=partial(_build_query_string, query),
        )


@router.get("/events/{event_id}/similar")
def show_similar_page(
    context: AppContextDependency, scope: ScopeDependency, request: Request, event_id: str
) -> Response:
    with context.open_connection() as connection:
        event = scope.get_event(connection, event_id)
        matches = find_similar_events(connection, event, PAGE_SIZE, scope.principal.cameras)
        return render_template(
            request,
            "similar.html",
            original=event,
            **_build_card_variables(connection, matches, False),
        )


@router.get("/timeline")
def show_timeline_fragment(
    context: AppContextDependency,
    scope: ScopeDependency,
    request: Request,
    query: Annotated[PagedFilterQuery, Query()],
) -> Response:
    """Loaded asynchronously, so the events page does not wait for the aggregate queries."""
    period, lanes = timeline.build_timeline(context, scope.build_filter(query))
    return render_template(
        request,
        "timeline.html",
        period=period,
        lanes=lanes,
        build_query=partial(_build_query_string, query, since=None, until=None, day=None),
        slot_count=timeline.SLOT_COUNT,
    )


@router.get("/events/{event_id}")
def show_event_page(
    context: AppContextDependency,
    scope: ScopeDependency,
    request: Request,
    event_id: str,
    query: Annotated[FilterQuery, Query()],
) -> Response:
    event_filter = scope.build_filter(query)
    with context.open_connection() as connection:
        event = scope.get_event(connection, event_id)
        has_clip = bool(queries.get_clip_path(context.store.clips_root, event))
        find_adjacent = partial(
            queries.find_page, connection, event_filter, 1, event.get_sort_key(event_filter)
        )
        return render_template(
            request,
            "event.html",
            event=event,
            frames=queries.get_frames(connection, event.id),
            media_deleted_at=queries.get_media_deletion_time(connection, event.id),
            has_clip=has_clip,
            clip_offset_s=queries.get_clip_offset_s(connection, event.id) if has_clip else None,
            tracks=queries.get_tracks(connection, event.id),
            unreviewed_count=aggregates.count_unreviewed(connection, event_filter, MAX_COUNT + 1),
            max_count=MAX_COUNT,
            origin=sites.get_event_origin(connection, event.id),
            previous_events=find_adjacent(backwards=True),
            next_events=find_adjacent(),
            labels=list_distinct_values(connection, "label"),
            query_string=_build_query_string(query),
        )


@camera_router.get("/cameras")
def show_cameras_page(
    context: AppContextDependency, scope: ScopeDependency, request: Request
) -> Response:
    status = api_cameras.list_cameras(context, scope)
    return render_template(
        request,
        "cameras.html",
        status=status,
        settled_s=SETTLED_S,
    )


@camera_router.get("/camera")
def show_camera_page(
    context: AppContextDependency, scope: ScopeDependency, request: Request, name: str
) -> Response:
    camera = api_cameras.find_camera(context, scope, name)
    return render_template(
        request,
        "camera.html",
        camera=camera,
        file_settings=api_cameras.get_file_settings(camera),
        sensitivity=api_cameras.get_sensitivity(context, scope, name),
        alerts_per_day=api_cameras.get_alerts_per_day(camera),
        settled_s=SETTLED_S,
    )
