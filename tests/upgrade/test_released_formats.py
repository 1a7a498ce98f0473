"""What version 0.1.0 stored opens whole.

0.1.0.tar.zst was written by commit a0403ef from the generated demo scene, and is never edited.
It holds a data directory, its backup, a `pg_dumpall` of a hub, two checkpoints and their bundle.
expected.json holds what that version reported for them.
"""

import json
import sqlite3
import subprocess
import tarfile
from contextlib import closing
from pathlib import Path

import cv2
import httpx
import numpy as np
import pytest

from shiftwatch.inference.backend import run_self_test
from shiftwatch.inference.bundle import load_bundle
from shiftwatch.inference.onnx_runtime import OnnxRuntimeBackend
from shiftwatch.store.database import Database
from support.camera import FakeCamera
from support.command import list_events, run_shiftwatch, start_daemon, wait_until
from support.postgres import Gateway, find_postgres_directory, start_cluster
from support.receivers import WebhookReceiver

FRAME_COLUMNS = "event_id, number, taken_at, score, regularity, p_anomaly, region_left, jpeg"


@pytest.fixture
def release(tmp_path):
    with tarfile.open(Path(__file__).with_name("0.1.0.tar.zst")) as archive:
        archive.extractall(tmp_path / "release")
    return tmp_path / "release"


@pytest.fixture
def expected(release):
    return json.loads((release / "expected.json").read_text())


def assert_same_events(actual_events, expected_events):
    """Later versions may add fields."""
    for actual, expected in zip(actual_events, expected_events, strict=True):
        assert {name: actual[name] for name in expected} == expected


def read_media(directory):
    with closing(sqlite3.connect(directory / "events.db")) as connection:
        frames = connection.execute(f"SELECT {FRAME_COLUMNS} FROM frames ORDER BY 1, 2").fetchall()
    return frames, {path.name: path.read_bytes() for path in (directory / "clips").iterdir()}


@pytest.fixture(params=["data", "backup"])
def upgraded_directory(request, release, tmp_path):
    media = read_media(release / request.param)
    directory = release / "data"
    if request.param == "backup":
        directory = tmp_path / "restored"
        run_shiftwatch("restore", release / "backup", "--data", directory)
    run_shiftwatch("check", "--data", directory)
    assert read_media(directory) == media
    return directory


def test_events_keep_their_fields_verdict_and_pin(upgraded_directory, expected):
    assert_same_events(list_events(upgraded_directory), expected["events"])
    assert [event["pinned"] for event in expected["events"]] == [True, False]
    assert [event["verdict"] for event in expected["events"]] == [None, "real"]


def test_daemon_keeps_mask_baseline_logins_and_pending_alerts(
    upgraded_directory, expected, normal_recording, tmp_path
):
    with FakeCamera(normal_recording) as camera, WebhookReceiver() as receiver:
        config = {
            "cameras": {"Square": {"url": camera.url}},
            "alerts": {"webhooks": {"office": receiver.settings}},
        }
        (tmp_path / "config.yaml").write_text(json.dumps(config))
        with start_daemon(upgraded_directory, "--config", tmp_path / "config.yaml") as daemon:
            wait_until(lambda: daemon.get_camera_status()["frames_analysed"])
            status = daemon.get_camera_status()
            assert (status["privacy"], status["alerts_per_day"]) == (expected["privacy"], 20)
            assert status["learnt_s"] >= 29
            wait_until(lambda: len(receiver.list_accepted_ids()) >= 2)
            assert receiver.list_accepted_ids()[:2] == expected["outbox"]

            url = f"http://127.0.0.1:{daemon.port}"
            with httpx.Client(base_url=url, trust_env=False, timeout=60) as client:
                authorization = {"authorization": f"Bearer {expected['token']}"}
                response = client.get("/api/camera/snapshot.jpg?name=Square", headers=authorization)
                jpeg = np.frombuffer(response.content, np.uint8)
                image = cv2.imdecode(jpeg, cv2.IMREAD_GRAYSCALE)
                assert image[:40, :72].max() < 10 < image[90:].mean()
                login = {"name": "guard", "password": "battery staple"}
                assert client.post("/login", data=login, headers={"origin": url}).status_code == 303


def test_bundle_matches_its_golden_outputs(release):
    assert run_self_test(OnnxRuntimeBackend(load_bundle(release / "bundle"))) < 1e-3


@pytest.mark.slow
def test_checkpoints_export_to_the_same_outputs(release, tmp_path):
    checkpoints = ("--tar", release / "tar", "--predictor", release / "predictor")
    run_shiftwatch("export", *checkpoints, "--out", tmp_path / "bundle")
    released, exported = load_bundle(release / "bundle"), load_bundle(tmp_path / "bundle")
    for model in ("tar", "predictor"):
        np.testing.assert_allclose(
            exported.load_golden_outputs(model), released.load_golden_outputs(model), atol=1e-4
        )


def test_hub_dump_migrates_and_accepts_its_gateway(release, expected):
    with start_cluster() as server:
        # The dump creates the roles that the test cluster already has, which psql reports.
        psql = [find_postgres_directory() / "psql", "-h", server.directory, "-p", str(server.port)]
        with (release / "hub.sql").open() as dump:
            subprocess.run([*psql, "-U", "postgres"], stdin=dump, check=True, capture_output=True)
        hub_option = ("--database", server.build_url("shiftwatch"))
        run_shiftwatch("hub", "init", *hub_option)
        role, password = expected["gateway_role"], expected["gateway_password"]
        gateway_url = f"postgresql://{role}:{password}@127.0.0.1:{server.port}/shiftwatch"
        with Database(release / "data") as database:
            Gateway(role, gateway_url, database).replicate()
        listing = run_shiftwatch("events", "list", "--format", "json", *hub_option).stdout
        assert_same_events(json.loads(listing), expected["hub_events"])
        with server.connect_as_superuser("shiftwatch") as connection:
            [frame_count] = connection.execute("SELECT count(*) FROM frames").fetchone()
        assert frame_count == sum(event["frames"] for event in expected["events"]) > 0
