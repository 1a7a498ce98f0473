"""Runs the alert dispatcher without cameras."""

from contextlib import closing, contextmanager
from dataclasses import replace
from types import SimpleNamespace

from shiftwatch.alerts.dispatcher import AlertDispatcher
from shiftwatch.core.clock import Clock
from shiftwatch.core.commands import (
    SaveEvent,
)
from shiftwatch.core.records import EventRecord, FrameRecord
from shiftwatch.store import outbox
from shiftwatch.store.writer import StoreWriter
from support.store_fixtures import REGION, render_jpeg


@contextmanager
def run_alerts(directory, config):
    """Runs the daemon's store writer and alert dispatcher, without cameras."""
    writer = StoreWriter(directory / "data", config, Clock())
    with closing(AlertDispatcher(writer, config)) as dispatcher:
        dispatcher.apply_config(config)
        writer.start()
        yield SimpleNamespace(writer=writer, dispatcher=dispatcher)
        writer.close(30)


def submit_event(daemon, camera="porch", kind="anomaly", end=True, jpeg=None, wait=True, **fields):
    """Returns the ids of the event's two messages."""
    now_s = Clock().get_uptime_s()
    event = EventRecord(camera, kind, "fast", "too fast", now_s, now_s)
    event = replace(event, **fields)
    frame = FrameRecord(0, now_s, 1, 0, 0, REGION, jpeg or render_jpeg(0))
    daemon.dispatcher.submit_commands(SaveEvent(event, (frame,)))
    if end:
        daemon.dispatcher.submit_commands(SaveEvent(replace(event, ongoing=False)))
    if wait:
        assert daemon.writer.wait_until_flushed(30)
    return [f"{event.id}-began", f"{event.id}-ended"]


def count_pending(daemon):
    with daemon.writer.database.open_connection() as connection:
        return outbox.count_pending_messages(connection)
