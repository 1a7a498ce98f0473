"""A runner on a real RTSP camera, with a clock that the test can advance."""

import io
from concurrent.futures import ThreadPoolExecutor
from contextlib import contextmanager
from dataclasses import replace
from types import SimpleNamespace

import av
import cv2
import numpy as np
import pytest

from shiftwatch.config.cameras import CameraConfig
from shiftwatch.core.clock import Clock
from shiftwatch.core.errors import UserError
from shiftwatch.cues.interface import Reason
from shiftwatch.cues.triggers import Explanation, Trigger
from shiftwatch.features.grid import FULL_FRAME
from shiftwatch.pipeline import Pipeline
from shiftwatch.store.baselines import load_baseline
from shiftwatch.store.database import Database
from shiftwatch.worker.camera_runner import CameraRunner
from shiftwatch.worker.context import WorkerContext
from support.camera import FakeCamera
from support.command import wait_until
from support.sinks import CollectingSink

LEFT_HALF = [[[0, 0], [0.5, 0], [0.5, 1], [0, 1]]]


class OffsetClock(Clock):
    offset_s = 0

    def get_uptime_s(self):
        return super().get_uptime_s() + self.offset_s


@contextmanager
def start_runner(backend, url, stored_baseline=None, withhold_images=False):
    events, clock = CollectingSink(), OffsetClock()
    reader = SimpleNamespace(
        load_baseline=lambda *_: stored_baseline, find_latest_real_event=lambda *_: None
    )
    with ThreadPoolExecutor(1) as executor:
        context = WorkerContext(events, reader, clock, executor)
        runner = CameraRunner("cam", CameraConfig(url=url), backend, context, 0, withhold_images)
        try:
            yield runner, events, clock
        finally:
            runner.stop()
            runner.join(30)


def test_changing_settings_or_url_during_an_outage_keeps_its_event_open(backend, normal_recording):
    with (
        FakeCamera(normal_recording, behaviour="gone") as camera,
        start_runner(backend, camera.url) as (runner, events, clock),
    ):
        wait_until(lambda: runner.get_status()["state"] == "offline")
        clock.offset_s += 61
        wait_until(lambda: events)
        changed = CameraConfig(url=f"{camera.url}2", privacy=LEFT_HALF, alerts_per_day=3)
        runner.apply_config(changed, backend, False)
        wait_until(lambda: runner.reader.error)
        assert [event.ongoing for event in events.values()] == [True]
        camera.behaviour = "ok"
        wait_until(lambda: not any(event.ongoing for event in events.values()))
        assert len(events) == 1


def test_new_mask_applies_at_once_without_reconnecting(backend, normal_recording):
    with FakeCamera(normal_recording) as camera, start_runner(backend, camera.url) as (runner, *_):
        wait_until(runner.render_snapshot)
        runner.apply_config(CameraConfig(url=camera.url, privacy=LEFT_HALF), backend, False)
        image = cv2.imdecode(np.frombuffer(runner.render_snapshot(), "u1"), cv2.IMREAD_GRAYSCALE)
        assert image[:, :152].max() < 10 < image[:, 170:].mean()
        analysed_count = runner.analysed_count
        wait_until(lambda: runner.analysed_count > analysed_count + 5)
        assert runner.get_status()["connections"] == 1
        for action in (runner.accept_view, runner.undo_adaptation):
            with pytest.raises(UserError, match="'cam'"):
                action()


def test_withheld_images_leave_events_without_media(backend, data, anomaly_recording):
    with Database(data) as database, database.open_connection() as connection:
        baseline = load_baseline(connection, "Square", backend.bundle.weights_digest)
    with (
        FakeCamera(anomaly_recording) as camera,
        start_runner(backend, camera.url, baseline, withhold_images=True) as (runner, events, _),
    ):
        wait_until(lambda: events, 60)
        assert runner.render_snapshot() is None
    assert {event.kind for event in events.values()} == {"anomaly"}
    assert (events.frames, events.clip) == ([], b"")


def test_failing_analysis_is_not_reported_as_watching(backend, normal_recording, monkeypatch):
    monkeypatch.setattr(Pipeline, "push_frames", lambda *_: 1 / 0)
    with FakeCamera(normal_recording) as camera, start_runner(backend, camera.url) as (runner, *_):
        wait_until(lambda: "analysis fails" in str(runner.get_status()["detail"]))
        assert runner.get_status()["state"] == "offline"


def test_an_event_in_a_stream_s_last_second_has_a_clip(backend, normal_recording, monkeypatch):
    def flush_with_trigger(pipeline):
        trigger = Trigger("late", "rule", Explanation(Reason("intrusion", ""), FULL_FRAME))
        return [replace(result, triggers=(trigger,)) for result in flush_stream(pipeline)]

    flush_stream = Pipeline.flush_stream
    monkeypatch.setattr(Pipeline, "flush_stream", flush_with_trigger)
    with (
        FakeCamera(normal_recording) as camera,
        start_runner(backend, camera.url) as (runner, events, _),
    ):
        wait_until(lambda: runner.analysed_count > 5)
        camera.behaviour = "gone"
        wait_until(lambda: any(not event.ongoing for event in list(events.values())))
    with av.open(io.BytesIO(events.clip)) as container:
        assert len(list(container.decode())) > 15
