"""`shiftwatch events`."""

import json
from pathlib import Path
from typing import Any

import click

from shiftwatch.cli.audit import record_command
from shiftwatch.cli.filters import filter_options
from shiftwatch.cli.options import PATH_TYPE, data_option, database_option, format_option
from shiftwatch.core.errors import UserError


@click.group()
def events() -> None:
    """Find, read, label and export stored events."""


@events.command("list")
@filter_options
@click.option("--order", type=click.Choice(["newest", "rarest"]), default="newest")
@click.option("--limit", type=click.IntRange(1, 2**62), help="Maximum number of events.")
@click.option("--follow", "-f", is_flag=True, help="Wait, and print each event as it begins.")
@format_option
@data_option
@database_option()
def list_events(
    limit: int | None,
    follow: bool,
    output_format: str,
    data: Path,
    database: str | None,
    **filters: Any,
) -> None:
    """List events, newest first. Times when a camera was not watched are reported."""
    from shiftwatch.api import build_event_filter, find_gaps, open_store
    from shiftwatch.cli.event_tables import log_gap_warnings, print_event_feed, print_events
    from shiftwatch.store.queries import find_events

    event_filter = build_event_filter(**filters)
    if follow and (event_filter.until is not None or event_filter.order != "newest"):
        raise UserError("--follow prints events in time order. Omit --until and --order")
    with open_store(data, database) as store, store.open_connection() as connection:
        gaps = find_gaps(store, event_filter)
        matches = find_events(connection, event_filter, limit)
        if follow:
            log_gap_warnings(gaps)
            print_event_feed(store, event_filter, limit or 10, output_format)
        else:
            has_deletions = any(gap.is_deletion for gap in gaps)
            print_events(matches, bool(database), has_deletions, output_format)
        log_gap_warnings(gaps)


@events.command("similar")
@click.argument("event_id", metavar="ID")
@click.option("--limit", type=click.IntRange(1, 1000), default=20, help="Maximum number of events.")
@format_option
@data_option
@database_option()
def list_similar_events(
    event_id: str, limit: int, output_format: str, data: Path, database: str | None
) -> None:
    """List the events that look and move like this one, nearest first."""
    from shiftwatch.api import open_store
    from shiftwatch.cli.event_tables import print_events
    from shiftwatch.store.queries import get_event
    from shiftwatch.store.similarity import find_similar_events

    with open_store(data, database) as store, store.open_connection() as connection:
        matches = find_similar_events(connection, get_event(connection, event_id), limit)
    print_events(matches, bool(database), output_format=output_format)


@events.command("export")
@click.argument("event_ids", metavar="[ID]...", nargs=-1)
@filter_options
@click.option("--out", "-o", "output_path", type=PATH_TYPE, default="evidence.zip", metavar="FILE")
@data_option
@database_option()
def export_events(
    event_ids: tuple[str, ...], output_path: Path, data: Path, database: str | None, **filters: Any
) -> None:
    """Write a ZIP of these events, or of all that match: frames, clips, report and checksums."""
    from shiftwatch.api import build_event_filter, find_gaps, open_store
    from shiftwatch.cli.event_tables import log_gap_warnings
    from shiftwatch.evidence.archive import Evidence, select_events, stream_archive
    from shiftwatch.evidence.signature import load_device_key
    from shiftwatch.store.queries import find_events, get_event

    event_filter = build_event_filter(**filters)
    if event_ids and event_filter != build_event_filter():
        raise UserError("give ids or filters, not both")
    if output_path.exists():
        raise UserError(
            f"{output_path} exists and was not overwritten. Choose another path with --out"
        )
    with open_store(data, database) as store, store.open_connection() as connection:
        selected_events = list(
            dict.fromkeys(get_event(connection, event_id) for event_id in event_ids)
        )
        gaps = [] if selected_events else find_gaps(store, event_filter)
        log_gap_warnings(gaps)
        selected_events = selected_events or select_events(find_events(connection, event_filter))
        evidence = Evidence(selected_events, gaps, None if event_ids else event_filter)
        key = load_device_key(data)
        partial_path = output_path.with_name(f"{output_path.name}.partial")
        try:
            with partial_path.open("wb") as file:
                file.writelines(stream_archive(connection, store.clips_root, evidence, key))
            partial_path.rename(output_path)
        finally:
            partial_path.unlink(missing_ok=True)
    noun = "event" if len(selected_events) == 1 else "events"
    record_command(data, "exported", detail=f"{len(selected_events)} {noun} to {output_path}")
    print(f"Wrote {len(selected_events)} {noun} to {output_path}")


@events.command("show")
@click.argument("event_id", metavar="ID")
@click.option("--format", "output_format", type=click.Choice(["table", "json"]), default="table")
@click.option(
    "--save",
    "frames_directory",
    type=PATH_TYPE,
    metavar="DIR",
    help="Write its frames there as JPEG files.",
)
@data_option
@database_option()
def show_event(
    event_id: str,
    output_format: str,
    frames_directory: Path | None,
    data: Path,
    database: str | None,
) -> None:
    """Show one event and its frames. A unique prefix of its ID is enough."""
    from shiftwatch.api import build_event_details, open_store
    from shiftwatch.cli.event_tables import print_event
    from shiftwatch.store.queries import get_event, get_frames, get_jpeg, get_media_deletion_time

    with open_store(data, database) as store, store.open_connection() as connection:
        event = get_event(connection, event_id)
        frames = get_frames(connection, event.id)
        if frames_directory:
            frames_directory.mkdir(parents=True, exist_ok=True)
            for frame in frames:
                jpeg = get_jpeg(connection, event.id, frame.number) or b""
                (frames_directory / f"{event.id[:8]}-{frame.number:03}.jpg").write_bytes(jpeg)
        if output_format == "json":
            print(json.dumps(build_event_details(connection, event)))
        else:
            media_deleted_at = get_media_deletion_time(connection, event.id)
            print_event(event, frames, store.clips_root, media_deleted_at)


@events.command("label")
@click.argument("event_id", metavar="ID")
@click.argument("verdict", type=click.Choice(["real", "false", "none"]), required=False)
@click.option("--class", "class_name", metavar="NAME", help="What really happened, such as fight.")
@click.option("--pin/--unpin", default=None, help="A pinned event is never deleted.")
@data_option
@database_option()
def label_event(
    event_id: str,
    verdict: str | None,
    class_name: str | None,
    pin: bool | None,
    data: Path,
    database: str | None,
) -> None:
    """Mark an event as real or false, or pin it."""
    from shiftwatch.api import open_store
    from shiftwatch.store.reviews import Review, describe_review, review_event

    review = Review() if class_name is None else Review(verdict_label=class_name)
    if verdict:
        review["verdict"] = None if verdict == "none" else verdict
    if pin is not None:
        review["pinned"] = pin
    with open_store(data, database) as store, store.begin_transaction() as connection:
        event = review_event(connection, event_id, review)
    record_command(data, "reviewed", event.camera, describe_review(event))
