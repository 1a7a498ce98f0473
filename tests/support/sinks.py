"""Putting events in, and reading them out."""

import os

from sqlalchemy import text

from shiftwatch.core.commands import (
    AppendClip,
    SaveEvent,
)
from shiftwatch.core.records import EventRecord, FrameRecord


class CollectingSink(dict):
    def __init__(self):
        self.frames, self.clip = [], b""

    def submit_commands(self, *commands):
        for command in commands:
            match command:
                case SaveEvent(event, frames):
                    self[event.id] = event
                    self.frames += frames
                case AppendClip(_, data):
                    self.clip += data


def add_event(writer, clock, size=1000, ongoing=False):
    now_s = clock.get_uptime_s()
    event = EventRecord("cam", "anomaly", "fast", "why", now_s, now_s + 2, ongoing=ongoing)
    writer.submit_commands(
        SaveEvent(event, [FrameRecord(0, now_s + 1, 2, 0.1, 0.1, (0, 0, 1, 1), os.urandom(size))])
    )
    writer.submit_commands(AppendClip(event.id, os.urandom(size)))
    assert writer.wait_until_flushed(30)
    return event.id


def query_column(writer, query):
    with writer.database.open_connection() as connection:
        return connection.scalars(text(query)).all()
