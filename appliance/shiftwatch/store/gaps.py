"""Finds the periods that were not watched, or whose history was deleted."""

import math
import time
from collections import defaultdict
from collections.abc import Collection, Iterable, Iterator, Sequence
from dataclasses import dataclass, replace
from operator import attrgetter, itemgetter
from typing import Any

from sqlalchemy import ColumnElement, Connection, Text, exists, func, literal_column, select, true

from shiftwatch.core.clock import format_local_time, format_rfc3339
from shiftwatch.core.time_text import format_duration
from shiftwatch.store import sites
from shiftwatch.store.deletions import ALL_CAMERAS, query_deleted_spans
from shiftwatch.store.schema import baselines, cameras, coverage, events
from shiftwatch.store.search import EventFilter

WATCHING, SCANNED = "watching", "scanned"
CAUSES = {
    "connecting": "the camera was being connected",
    "learning": "the camera was still being learnt",
    "offline": "the camera was offline",
    "overloaded": "the device was overloaded and skipped frames",
    "off_schedule": "it was outside the camera's schedule",
    "tampered": "the camera did not show its view",
    "slow": "the frame rate was too low for motion analysis",
    "dark": "it was too dark to see",
    "stopped": "Shiftwatch was not running",
    "unknown": "no camera has this name",
}
_HUB_CAUSES = {
    "silent": "its gateway has gone silent",
    "behind": "its gateway is still catching up",
    "revoked": "its gateway was revoked",
    "unheard": "no gateway has reported under this name",
}
_DELETION_CAUSES = {
    "deleted": "retention deleted unpinned events",
    "media_deleted": "retention deleted the pictures and clips of events",
    "lost": "damage to the database may have destroyed events",
}
_DESCRIPTIONS = (
    {"not_scanned": "no recording of this time was scanned"}
    | CAUSES
    | _HUB_CAUSES
    | _DELETION_CAUSES
)
_REMOVED = "removed"
"""A final state that yields no gap: nobody expects a removed camera to be watched."""
MIN_GAP_S = 1.0

type CameraKey = tuple[str | None, str]
"""A camera's site, which is None except at a hub, and its name."""


@dataclass(slots=True)  # a page creates thousands, and frozen ones take five times as long
class Gap:
    camera: str
    started_at: float
    ended_at: float
    state: str
    detail: str | None = None
    site: str | None = None
    """None except at a hub."""

    @property
    def title(self) -> str:
        return " at ".join(filter(None, (self.camera, self.site)))

    @property
    def cause(self) -> str:
        description = _DESCRIPTIONS.get(self.state, self.state)
        return f"{description}: {self.detail}" if self.detail else description

    @property
    def is_deletion(self) -> bool:
        """Whether the period's history was deleted or lost, as opposed to never recorded."""
        return self.state in _DELETION_CAUSES

    @property
    def length_s(self) -> float:
        return self.ended_at - self.started_at

    def to_json(self) -> dict[str, Any]:
        return {
            "site": self.site,
            "camera": self.camera,
            "started_at": format_rfc3339(self.started_at),
            "ended_at": format_rfc3339(self.ended_at),
            "state": self.state,
            "cause": self.cause,
        }


@dataclass(frozen=True, slots=True)
class GapSummary:
    """One camera's unwatched gaps in a period, or its deletions of one kind."""

    camera: str
    gaps: int
    unwatched_s: float
    longest: Gap

    @property
    def is_deletion(self) -> bool:
        return self.longest.is_deletion

    def __str__(self) -> str:
        gap = self.longest
        if gap.state in ("unknown", "unheard"):
            return f"{gap.title} was never watched: {gap.cause}"
        if self.is_deletion and self.gaps > 1:
            return f"{gap.title or 'Every camera'}: {gap.cause} in parts of this period"
        start = format_local_time(gap.started_at)
        if self.is_deletion:
            end = format_local_time(gap.ended_at)
            return f"{gap.title or 'Every camera'}: {gap.cause} from {start} to {end}"
        return (
            f"{gap.title} was not watched for {format_duration(self.unwatched_s)} of this "
            f"period. The longest gap began at {start}: {gap.cause}"
        )

    def to_json(self) -> dict[str, Any]:
        return {
            "site": self.longest.site,
            "camera": self.camera,
            "gaps": self.gaps,
            "unwatched_s": round(self.unwatched_s, 1),
            "longest": self.longest.to_json(),
        }


def summarize_gaps(gaps: Iterable[Gap]) -> list[GapSummary]:
    groups = defaultdict(list)
    for gap in gaps:
        groups[gap.site, gap.camera, gap.state if gap.is_deletion else None].append(gap)
    summaries = []
    for group in groups.values():
        longest = max(group, key=attrgetter("length_s"))
        unwatched_s = 0 if longest.is_deletion else sum(gap.length_s for gap in group)
        summaries.append(GapSummary(longest.camera, len(group), unwatched_s, longest))
    return summaries


def _query_coverage(
    connection: Connection, camera_keys: Collection[CameraKey], since: float | None
) -> dict[CameraKey, list[Any]]:
    """Returns each camera's spans that end at or after `since`, or else its newest span."""
    is_hub = sites.is_hub(connection)
    site_column = literal_column("coverage.site" if is_hub else "NULL", Text)
    camera_names = {camera for _, camera in camera_keys}
    span_columns = [coverage.c[name] for name in ("started_at", "ended_at", "state", "detail")]
    query = select(site_column, coverage.c.camera, *span_columns)
    query = query.where(coverage.c.camera.in_(camera_names))
    if is_hub:
        query = query.where(site_column.in_({site for site, _ in camera_keys}))
    spans: dict[CameraKey, list[Any]] = defaultdict(list)

    def collect_spans(keys: Collection[CameraKey], condition: ColumnElement[bool]) -> None:
        for site, camera, *span in connection.execute(query.where(condition)).all():
            if (site, camera) in keys:
                spans[site, camera].append(span)

    collect_spans(camera_keys, true() if since is None else coverage.c.ended_at >= since)
    if keys_without_spans := set(camera_keys) - set(spans):
        last_end = select(func.max(coverage.c.ended_at)).where(coverage.c.camera == cameras.c.name)
        if is_hub:
            last_end = last_end.where(site_column == literal_column("cameras.site", Text))
        last_ends = select(last_end.scalar_subquery()).select_from(cameras)
        end_times = set(connection.scalars(last_ends.where(cameras.c.name.in_(camera_names))))
        collect_spans(keys_without_spans, coverage.c.ended_at.in_(end_times))
    return {key: sorted(spans[key], key=itemgetter(0)) for key in camera_keys}


def _iterate_camera_gaps(
    camera_key: CameraKey, spans: list[Any], since: float | None, until: float, final_state: str
) -> Iterator[Gap]:
    """`final_state` applies after the newest span. If it is WATCHING, that span is extended to
    `until`, because a running daemon saves coverage only in batches.
    """
    site, camera = camera_key
    covered_until = (spans[0][0] if spans else until) if since is None else since
    for span_number, (started_at, ended_at, state, detail) in enumerate(spans, 1):
        if started_at >= until:
            final_state = "stopped"
            break
        if final_state == WATCHING and span_number == len(spans):
            ended_at = until
        if started_at > covered_until:
            yield Gap(camera, covered_until, started_at, "stopped", None, site)
        if state != WATCHING:
            gap_started_at = max(started_at, covered_until)
            yield Gap(camera, gap_started_at, min(ended_at, until), state, detail, site)
        covered_until = max(covered_until, ended_at)
    last_gap_state = "stopped" if final_state == WATCHING else final_state
    if final_state != _REMOVED:
        yield Gap(camera, covered_until, until, last_gap_state, None, site)


def _find_camera_gaps(
    camera_key: CameraKey, spans: list[Any], since: float | None, until: float, final_state: str
) -> list[Gap]:
    """Scanned recordings fill gaps. A camera that has only those is unwatched between them."""
    site, camera = camera_key
    scans = [Gap(camera, span[0], span[1], SCANNED) for span in spans if span[2] == SCANNED]
    live_spans = [span for span in spans if span[2] != SCANNED]
    if live_spans or not scans or final_state == WATCHING:
        gaps = list(_iterate_camera_gaps(camera_key, live_spans, since, until, final_state))
    elif since is None:
        last_end = min(max(scan.ended_at for scan in scans), until)
        gaps = [Gap(camera, scans[0].started_at, last_end, "not_scanned", None, site)]
    else:
        gaps = [Gap(camera, since, until, "not_scanned", None, site)]
    return [part for gap in gaps for part in subtract_spans(gap, scans)]


def _query_local_final_states(
    connection: Connection, camera_names: Sequence[str], is_running: bool
) -> dict[CameraKey, str]:
    """Returns the state since the newest span of each named camera, or of every camera."""
    query = select(cameras.c.name, cameras.c.configured).order_by(cameras.c.name)
    if camera_names:
        query = query.where(cameras.c.name.in_(camera_names))
    unconfigured_state = "stopped" if camera_names else _REMOVED
    configured_state = WATCHING if is_running else "stopped"
    return {
        (None, name): configured_state if is_configured else unconfigured_state
        for name, is_configured in connection.execute(query)
    }


def _query_hub_final_states(
    connection: Connection, event_filter: EventFilter
) -> dict[CameraKey, str]:
    """The equivalent at a hub. A revoked site is included only if the filter names it."""
    gateway_states = {gateway.site: gateway.state for gateway in sites.list_gateways(connection)}
    active_sites = [site for site, state in gateway_states.items() if state != "revoked"]
    cameras_by_site = sites.list_cameras_by_site(connection)
    final_states: dict[CameraKey, str] = {}
    for site in event_filter.sites or active_sites:
        state = gateway_states.get(site, "unheard")
        if state == "unheard":
            final_states[site, ""] = state
        for camera in cameras_by_site[site]:
            if not event_filter.cameras or camera["name"] in event_filter.cameras:
                final_states[site, camera["name"]] = WATCHING if state == "reporting" else state
    return final_states


def _is_known_camera(connection: Connection, camera: str, site_names: Sequence[str]) -> bool:
    name_columns = [cameras.c.name, events.c.camera]
    if not sites.is_hub(connection):
        name_columns.append(baselines.c.camera)
    in_sites = literal_column("site", Text).in_(site_names) if site_names else true()
    queries = (select(exists().where(column == camera, in_sites)) for column in name_columns)
    return any(map(connection.scalar, queries))


def subtract_spans(gap: Gap, spans: Iterable[Gap]) -> Iterator[Gap]:
    """Yields the parts of `gap` that no span covers."""
    started_at = gap.started_at
    for span in sorted(spans, key=attrgetter("started_at")):
        if started_at < span.started_at < gap.ended_at:
            yield replace(gap, started_at=started_at, ended_at=span.started_at)
        if span.started_at < gap.ended_at:
            started_at = max(started_at, span.ended_at)
    if started_at < gap.ended_at:
        yield gap if started_at == gap.started_at else replace(gap, started_at=started_at)


def _subtract_deleted_spans(gaps: list[Gap], deletion_gaps: list[Gap]) -> list[Gap]:
    """Retention deletes coverage too, and the result must not be reported as `stopped`."""
    deletions_by_camera = defaultdict(list)
    for deletion in deletion_gaps:
        if deletion.state == "deleted":
            deletions_by_camera[deletion.site, deletion.camera].append(deletion)
    remaining_gaps: list[Gap] = []
    for gap in gaps:
        is_stopped = gap.state in ("stopped", "not_scanned")
        remaining_gaps += (
            subtract_spans(gap, deletions_by_camera[gap.site, gap.camera]) if is_stopped else [gap]
        )
    return remaining_gaps


def query_gaps(connection: Connection, event_filter: EventFilter, is_running: bool) -> list[Gap]:
    """Returns the gaps that may hide events which match `event_filter`.

    Without `since`, a camera's period starts when it was first watched. `is_running` is whether a
    daemon is using this database; a hub takes that from its gateways' reports.
    """
    event_filter.validate_for_store(connection)
    since = event_filter.since
    until = min(time.time(), math.inf if event_filter.until is None else event_filter.until)
    if sites.is_hub(connection):
        final_states = _query_hub_final_states(connection, event_filter)
    else:
        final_states = _query_local_final_states(connection, event_filter.cameras, is_running)
    spans = _query_coverage(connection, final_states, since)
    gaps: list[Gap] = []
    for camera_key, state in final_states.items():
        start = (since or 0) if state == "unheard" else since
        gaps += _find_camera_gaps(camera_key, spans[camera_key], start, until, state)

    deletion_gaps = []
    all_cameras = (
        event_filter.cameras
        or [camera for (_, camera), state in final_states.items() if state != _REMOVED]
        or [ALL_CAMERAS]
    )
    for site, camera, started_at, ended_at, state in query_deleted_spans(connection, event_filter):
        for name in all_cameras if state == "lost" else [camera]:
            deletion_gaps.append(Gap(name, started_at, ended_at, state, None, site))
    gaps = _subtract_deleted_spans(gaps, deletion_gaps)

    cameras_with_deletions = {gap.camera for gap in deletion_gaps if gap.state == "deleted"}
    for name in event_filter.cameras:  # a misspelt name must not look like a period without events
        is_known = name in cameras_with_deletions
        if not is_known and not _is_known_camera(connection, name, event_filter.sites):
            gaps.append(Gap(name, since or 0, until, "unknown"))
    return [gap for gap in gaps if gap.length_s >= MIN_GAP_S] + deletion_gaps
