"""Terminal output of events and coverage gaps."""

import json
import logging
import sys
from collections.abc import Iterable, Iterator
from dataclasses import astuple
from itertools import chain
from pathlib import Path, PurePath

from shiftwatch.api import follow_feed
from shiftwatch.cli.output import print_json_array, print_table
from shiftwatch.core.clock import format_local_time
from shiftwatch.core.csv_output import write_csv
from shiftwatch.core.time_text import format_duration
from shiftwatch.store.database import Store
from shiftwatch.store.feed import EventFeed
from shiftwatch.store.gaps import Gap, summarize_gaps
from shiftwatch.store.queries import EVENT_FIELDS, Event, StoredFrame, find_events
from shiftwatch.store.search import EventFilter
from shiftwatch.store.sites import is_hub

log = logging.getLogger(__name__)

_FRAME_HEADER = "FRAME AFTER SCORE REGULARITY P_ANOMALY LEFT TOP RIGHT BOTTOM"


def _build_header(show_site: bool) -> tuple[str, ...]:
    site = ["SITE"] if show_site else []
    return ("ID", "STARTED", "LENGTH", *site, "CAMERA", "KIND", "LABEL", "SCORE", "WHY")


def _format_row(event: Event, show_site: bool) -> tuple[str, ...]:
    site = [event.site] if show_site else []
    reason = f"{event.reason}, {event.place}" if event.place else event.reason
    if event.rule:
        reason = f"{event.rule}: {reason}"
    if event.suppressed:
        reason = f"suppressed: {reason}"
    if event.file:
        reason += f" ({PurePath(event.file).name} at {event.start_s:.1f} s)"
    return (
        event.id[:8],
        format_local_time(event.started_at),
        "ongoing" if event.ongoing else format_duration(event.ended_at - event.started_at),
        *site,
        event.camera,
        event.kind,
        event.label,
        f"{event.score:.1f}",
        reason,
    )


def print_events(
    events: Iterable[Event],
    show_site: bool = False,
    has_deletions: bool = False,
    output_format: str = "table",
) -> None:
    if output_format == "json":
        print_json_array(event.to_json() for event in events)
    elif output_format == "csv":
        write_csv((event.to_json() for event in events), EVENT_FIELDS, sys.stdout)
    elif rows := [_format_row(event, show_site) for event in events]:
        print_table(_build_header(show_site), rows)
    elif has_deletions:
        print("No stored events. History of this period has been deleted or lost.")
    else:
        print("No events.")


def print_event_feed(
    store: Store, event_filter: EventFilter, history_count: int, output_format: str
) -> None:
    """Print the last `history_count` events, oldest first, then each new event as it begins.

    The json format prints one object per line.
    """
    with store.open_connection() as connection:
        feed = EventFeed(connection, event_filter)
        show_site = is_hub(connection)
        past_events = list(find_events(connection, event_filter, history_count))[::-1]
    printed_ids = {event.id for event in past_events}

    def iterate_new_events() -> Iterator[Event]:
        sys.stdout.flush()
        for change in follow_feed(store, feed):
            if change.type == "event.began" and change.event.id not in printed_ids:
                yield change.event
                sys.stdout.flush()

    if output_format == "table":
        print_table(
            _build_header(show_site), (_format_row(event, show_site) for event in past_events)
        )
        for event in iterate_new_events():
            print_table(_format_row(event, show_site), [])
    elif output_format == "json":
        for event in chain(past_events, iterate_new_events()):
            print(json.dumps(event.to_json()))
    else:
        write_csv(
            (event.to_json() for event in chain(past_events, iterate_new_events())),
            EVENT_FIELDS,
            sys.stdout,
        )


def log_gap_warnings(gaps: Iterable[Gap]) -> None:
    for summary in summarize_gaps(gaps):
        log.warning("%s", summary)


def _format_frame_row(event: Event, frame: StoredFrame) -> list[object]:
    values = [f"{value:.2f}" for value in astuple(frame)[2:]]
    return [frame.number, f"{frame.taken_at - event.started_at:.1f} s", *values]


def print_event(
    event: Event, frames: list[StoredFrame], clips_root: Path | None, media_deleted_at: float | None
) -> None:
    clip_location = f"{event.clip}, on the gateway at {event.site}"
    if event.clip and clips_root:
        clip_location = str(clips_root / event.clip)
    rarity = f", as high as this {event.rarity}" if event.rarity else ""
    fields = {
        "Camera": f"{event.camera}, at {event.site}",
        "Kind": f"{event.kind}: {event.label}",
        "Why": event.reason,
        "Objects": ", ".join(event.objects),
        "Rule": event.rule,
        "Zones": ", ".join(event.zones),
        "Where": event.place,
        "Score": f"{event.score:.2f}{rarity}",
        "Started": format_local_time(event.started_at),
        "Ended": "not yet" if event.ongoing else format_local_time(event.ended_at),
        "File": event.file and f"{event.file}, {event.start_s:.1f} s to {event.end_s:.1f} s",
        "Clip": event.clip and clip_location,
        "Media": media_deleted_at
        and f"deleted by retention at {format_local_time(media_deleted_at)}",
        "Verdict": " ".join(filter(None, (event.verdict, event.verdict_label))),
        "Suppressed": event.suppressed_by and f"by the review of {event.suppressed_by}",
        "Pinned": "yes" if event.pinned else "",
    }
    print_table(("Event", event.id), (field for field in fields.items() if field[1]))
    if frames:
        print()
        print_table(_FRAME_HEADER.split(), (_format_frame_row(event, frame) for frame in frames))
