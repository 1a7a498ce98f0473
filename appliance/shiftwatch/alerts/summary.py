"""The daily summary of events and gaps, whose absence shows that the device is dead."""

import json
from collections import Counter, defaultdict
from datetime import datetime, time, timedelta
from pathlib import Path

from sqlalchemy import Connection

from shiftwatch.config.alerts import NotifyConfig
from shiftwatch.config.schema import Config
from shiftwatch.core.clock import format_rfc3339, to_local_datetime
from shiftwatch.core.time_text import format_duration
from shiftwatch.store.arming import get_arming
from shiftwatch.store.gaps import query_gaps, summarize_gaps
from shiftwatch.store.queries import find_events
from shiftwatch.store.search import EventFilter

SUMMARY_TYPE = "summary"
PERIOD_S = 86_400


def is_summary_due(summary_at: time, previous_check_at: float, now: float) -> bool:
    """Returns whether the local time has reached `summary_at` since `previous_check_at`."""
    today = to_local_datetime(now).date()
    return any(
        previous_check_at < datetime.combine(day, summary_at).timestamp() <= now
        for day in (today, today - timedelta(days=1))
    )


def build_summary(
    connection: Connection, data_directory: Path, config: Config, receiver: NotifyConfig, now: float
) -> str:
    """Returns an outbox message about the receiver's cameras in the last PERIOD_S."""
    cameras = receiver.cameras or tuple(config.cameras)
    event_filter = EventFilter(cameras=cameras, since=now - PERIOD_S, until=now)
    counts = defaultdict[str, Counter[str]](Counter)
    for event in find_events(connection, event_filter):
        counts[event.camera][event.kind] += 1
    gap_summaries = summarize_gaps(query_gaps(connection, event_filter, is_running=True))
    lines = []
    for camera in cameras:
        kind_counts = ", ".join(f"{count} {kind}" for kind, count in counts[camera].most_common())
        parts = [f"events: {kind_counts or 'none'}"]
        parts += [
            f"not watched for {format_duration(summary.unwatched_s)} ({summary.longest.cause})"
            for summary in gap_summaries
            if summary.camera == camera and not summary.is_deletion
        ]
        if (arming := get_arming(data_directory, camera)["arming"]) != "armed":
            parts.append(f"now {arming}")
        lines.append(f"{camera}, {'; '.join(parts)}")
    event_count = sum(counter.total() for counter in counts.values())
    data = {
        "title": f"{config.site}: {event_count} event(s) in the last 24 hours",
        "text": "\n".join([*lines, config.web.url or ""]).strip() or "No camera is configured",
    }
    return json.dumps({"id": f"summary-{format_rfc3339(now)}", "type": SUMMARY_TYPE, "data": data})
