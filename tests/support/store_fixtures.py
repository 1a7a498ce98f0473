"""Inserts events and coverage through the store's own write functions."""

import time
from functools import cache

import cv2

from shiftwatch.core.records import CoverageRecord, EventRecord, FrameRecord, generate_id
from shiftwatch.demo.scene import SquareScene, create_runner
from shiftwatch.store import history
from shiftwatch.store.event_writes import append_clip, save_event
from shiftwatch.store.reviews import review_event

REGION = (0.25, 0.5, 0.5, 0.75)
MARKUP = '<img src=x onerror="document.title=1">/../\'&#é'
"""A name that must be escaped in every output."""


@cache
def render_jpeg(number):
    image = SquareScene([create_runner(0)]).render_image(1 + number / 5)
    return cv2.imencode(".jpg", image)[1].tobytes()


def add_event(database, camera="Porch", at=None, length_s=4, frames=2, clip=b"", **columns):
    """Returns the event's id. An existing `id` is updated. `at` is the Unix start time."""
    at = time.time() - 60 if at is None else at
    review = {name: columns.pop(name) for name in ("verdict", "pinned") if name in columns}
    defaults = {"kind": "anomaly", "label": "fast", "reason": "faster than usual", "score": 1.5}
    columns = {"id": generate_id(), "ongoing": False} | defaults | columns
    event = EventRecord(camera=camera, started_s=0, ended_s=length_s, **columns)
    frame_records = [
        FrameRecord(n, n / 5, 1 + n / 9, 0.4, 0.1, REGION, render_jpeg(n)) for n in range(frames)
    ]
    with database.begin_transaction() as connection:
        save_event(connection, event, frame_records, at, {"site": "home"})
        if clip:
            append_clip(connection, database.directory, event.id, clip)
        if review:
            review_event(connection, event.id, review)
    return event.id


def add_outage(database, camera="Porch"):
    """The camera was watched for the last two hours, but offline for ten minutes of them."""
    spans = [("watching", -7200, -3600), ("offline", -3600, -3000), ("watching", -3000, 3600)]
    now = time.time()
    with database.begin_transaction() as connection:
        history.register_cameras(connection, [camera])
        for state, start_s, end_s in spans:
            span = CoverageRecord(camera, state, None, start_s, end_s)
            history.save_coverage(connection, span, "another boot", now)
