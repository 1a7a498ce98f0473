"""Privacy masks on a running daemon, and on stored events."""

import base64
import json
import shutil
import sqlite3
from contextlib import closing

import av
import cv2
import numpy as np
import pytest

from shiftwatch.config.cameras import AnalysisConfig
from shiftwatch.config.loading import load_config
from shiftwatch.core.clock import Clock
from shiftwatch.core.commands import SaveEvent
from shiftwatch.core.errors import UserError
from shiftwatch.core.records import EventRecord
from shiftwatch.daemon.service import Daemon
from shiftwatch.ipc.control import SOCKET_FILE, send_command
from shiftwatch.store import settings
from shiftwatch.store.database import Database
from support.camera import FakeCamera
from support.command import list_events, run_expecting_error, run_shiftwatch, wait_until
from support.receivers import WebhookReceiver

TOP_HALF = [[0, 0], [1, 0], [1, 0.5], [0, 0.5]]


@pytest.fixture
def camera(normal_recording):
    with FakeCamera(normal_recording) as camera:
        yield camera


@pytest.fixture
def config_path(tmp_path, camera):
    path = tmp_path / "config.yaml"
    write_config(path, Square=camera.url)
    return path


def write_config(path, alerts=None, **urls):
    cameras = {name: {"url": url} for name, url in urls.items()}
    path.write_text(json.dumps({"cameras": cameras, "alerts": alerts or {}}))


def create_daemon(data, config_path):
    return Daemon(data, lambda: load_config(config_path), Clock())


def save_mask(data, name="Square"):
    with Database(data) as database:
        settings.save_overrides(database, name, AnalysisConfig(privacy=[TOP_HALF]), None)


def decode_jpeg(jpeg):
    return cv2.imdecode(np.frombuffer(jpeg, np.uint8), cv2.IMREAD_GRAYSCALE)


def is_masked(image):
    middle_row = len(image) // 2
    return image[: middle_row - 8].max() < 25 < image[middle_row + 8 :].mean()


def fetch_snapshot(data, name="Square"):
    encoded = wait_until(lambda: send_command(data, "snapshot", camera=name))
    return decode_jpeg(base64.b64decode(encoded))


def get_camera_statuses(daemon):
    return {status["name"]: status for status in daemon.get_status()["cameras"]}


def test_saved_mask_is_applied_although_the_yaml_is_invalid(data, config_path):
    with create_daemon(data, config_path):
        assert not is_masked(fetch_snapshot(data))
        config_path.write_text("camras: 1")
        save_mask(data)
        send_command(data, "apply_settings")
        assert is_masked(fetch_snapshot(data))


def test_mask_and_baseline_follow_renames(data, config_path, camera, normal_recording):
    save_mask(data)
    with FakeCamera(normal_recording, behaviour="gone") as other:
        write_config(config_path, Square=camera.url, Gate=other.url)
        with create_daemon(data, config_path) as daemon:
            write_config(config_path, Gate=camera.url, Square=other.url)
            daemon.reload_config()
            assert is_masked(fetch_snapshot(data, "Gate"))
            statuses = get_camera_statuses(daemon)
            assert statuses["Gate"]["learnt_s"] >= 29
            assert (statuses["Square"]["learnt_s"], statuses["Square"]["privacy"]) == (0, ())
    write_config(config_path, Plaza=camera.url)
    with create_daemon(data, config_path) as daemon:
        assert is_masked(fetch_snapshot(data, "Plaza"))
        assert get_camera_statuses(daemon)["Plaza"]["learnt_s"] >= 29


def test_mask_survives_a_truncated_database_and_an_emptied_directory(data, config_path):
    save_mask(data)
    (data / "events.db").write_bytes(b"")
    with create_daemon(data, config_path) as daemon:
        assert is_masked(fetch_snapshot(data))
        shutil.rmtree(data)
        wait_until(lambda: daemon.tick() or (data / SOCKET_FILE).exists())
        send_command(data, "apply_settings")
        assert is_masked(fetch_snapshot(data))
    assert len(settings.load_settings(data).list_privacy_masks("Square")) == 1


def test_images_are_withheld_until_lost_masks_are_confirmed(data, config_path, videos):
    (data / "daemon.lock").touch()
    (data / "events.db").write_bytes(b"")
    with create_daemon(data, config_path) as daemon:
        wait_until(lambda: get_camera_statuses(daemon)["Square"]["frames_analysed"])
        assert get_camera_statuses(daemon)["Square"]["images_withheld"]
        assert "images are withheld for Square" in daemon.get_status()["problem"]
        assert not send_command(data, "snapshot", camera="Square")
        message = run_expecting_error(
            "scan", videos / "runner.mp4", "--camera", "Square", "--data", data
        )
        assert "confirm-masks" in message
        run_shiftwatch("cameras", "confirm-masks", "Square", "--data", data)
        assert fetch_snapshot(data).any()


def test_rejected_reload_changes_nothing(data, config_path, camera):
    with WebhookReceiver() as webhook:
        write_config(config_path, {"webhooks": {"office": webhook.settings}}, Square=camera.url)
        with create_daemon(data, config_path) as daemon:
            invalid_webhook = webhook.settings | {"ca_file": "/missing.pem"}
            write_config(config_path, {"webhooks": {"office": invalid_webhook}}, Gate=camera.url)
            with pytest.raises(UserError, match="ca_file"):
                daemon.reload_config()
            assert [status["name"] for status in daemon.list_camera_statuses()] == ["Square"]
            record = EventRecord("Square", "anomaly", "fast", "too fast", 1, 2, ongoing=False)
            daemon.writer.submit_commands(SaveEvent(record))
            wait_until(lambda: f"{record.id}-ended" in webhook.list_accepted_ids())


def read_clip_images(path):
    with av.open(path) as clip:
        return [frame.to_ndarray(format="gray") for frame in clip.decode(video=0)]


def test_new_mask_is_applied_to_exports_and_stored_events(data, videos, tmp_path):
    run_shiftwatch("scan", videos / "runner.mp4", "--camera", "Square", "--data", data)
    [event] = list_events(data)
    original_images = read_clip_images(data / event["clip"])
    with closing(sqlite3.connect(data / "events.db")) as connection, connection:
        # Bytes after the end of a JPEG identify the original, and do not affect decoding.
        connection.execute("UPDATE frames SET jpeg = CAST(jpeg || 'ORIGINAL' AS BLOB)")
        connection.execute("UPDATE events SET verdict = 'false'")
    assert b"ORIGINAL" in (data / "events.db").read_bytes()
    assert not any(map(is_masked, original_images))
    save_mask(data)

    run_shiftwatch("collect", tmp_path / "training", "--data", data)
    [exported_path] = (tmp_path / "training").rglob("*.mp4")
    result = run_shiftwatch("cameras", "apply-masks", "Square", "--data", data)
    assert "masked 1 event" in result.stdout
    for path in (exported_path, data / event["clip"]):
        images = read_clip_images(path)
        assert len(images) == len(original_images)
        assert all(map(is_masked, images))
    with closing(sqlite3.connect(data / "events.db")) as connection:
        jpegs = [jpeg for (jpeg,) in connection.execute("SELECT jpeg FROM frames")]
    assert len(jpegs) == event["frames"]
    assert all(is_masked(decode_jpeg(jpeg)) for jpeg in jpegs)
    assert b"ORIGINAL" not in (data / "events.db").read_bytes()
    run_shiftwatch("check", "--data", data)
