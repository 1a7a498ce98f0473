import json
import signal
import socket
import sqlite3
from contextlib import closing
from os import environ

import av
import pytest

from shiftwatch.store.spool import SPOOL_DIRECTORY
from support.camera import FakeCamera
from support.command import (
    list_events,
    run_expecting_error,
    run_shiftwatch,
    start_daemon,
    wait_until,
)
from support.receivers import WebhookReceiver
from support.store_faults import hold_write_lock


def query_rows(data, query):
    with closing(sqlite3.connect(data / "events.db")) as database:
        return database.execute(query).fetchall()


def write_config(path, **cameras):
    path.write_text(json.dumps({"cameras": cameras}))
    return path


def test_event_is_committed_at_its_start_and_closed_by_sigterm(data, anomaly_recording):
    with (
        FakeCamera(anomaly_recording) as camera,
        start_daemon(data, camera.url, "--camera", "Square") as daemon,
    ):
        [(ongoing, frames)] = wait_until(
            lambda: query_rows(data, "SELECT ongoing, frames FROM events")
        )
        assert ongoing
        assert frames >= 1
        camera.behaviour = "stalled"
        daemon.stop()
    [event] = list_events(data)
    assert (event["camera"], event["kind"], event["ongoing"]) == ("Square", "anomaly", False)
    assert event["frames"] == query_rows(data, "SELECT count(*) FROM frames")[0][0]
    with av.open(data / event["clip"]) as clip:
        assert len(list(clip.decode(video=0))) >= 20
    status = json.loads(run_shiftwatch("status", "--data", data, "--format", "json").stdout)
    assert status["cameras"][0]["state"] == "stopped"
    assert status["cameras"][0]["frames_analysed"] >= 20


def test_baseline_survives_a_restart(tmp_path, normal_recording):
    data = tmp_path / "data"
    with FakeCamera(normal_recording) as camera:
        with start_daemon(data, camera.url) as daemon:
            wait_until(lambda: daemon.get_camera_status()["frames_analysed"] >= 20)
            status = daemon.get_camera_status()
            # "overloaded" takes precedence, and is correct only if frames were in fact dropped.
            is_overloaded = status["state"] == "overloaded" and status["frames_dropped"] > 0
            assert status["state"] == "learning" or is_overloaded
            assert not status["armed"]
            learnt_s = daemon.get_camera_status()["learnt_s"]
            daemon.stop()
        camera.behaviour = "gone"
        with start_daemon(data, camera.url) as daemon:
            wait_until(lambda: daemon.get_camera_status()["state"] == "offline")
            assert daemon.get_camera_status()["learnt_s"] >= learnt_s >= 1.9


def test_offline_camera_blocks_no_other_and_connects_later(tmp_path, normal_recording):
    with (
        FakeCamera(normal_recording) as online,
        FakeCamera(normal_recording, behaviour="gone") as offline,
    ):
        config = write_config(
            tmp_path / "c.yaml", offline={"url": offline.url}, online={"url": online.url}
        )
        with start_daemon(tmp_path / "data", "--config", config) as daemon:
            wait_until(lambda: daemon.get_camera_status("online")["frames_analysed"] >= 15)
            assert daemon.get_camera_status("offline")["state"] == "offline"
            assert daemon.log.count("warning: offline") == 1
            offline.behaviour = "ok"
            wait_until(lambda: daemon.get_camera_status("offline")["frames_analysed"])
            daemon.stop()
    report = run_shiftwatch("events", "list", "--data", tmp_path / "data", "--since", "1h").stderr
    assert "offline was not watched" in report
    misspelt = run_shiftwatch("events", "list", "--data", tmp_path / "data", "--camera", "Online")
    assert "no camera has this name" in misspelt.stderr


def test_refused_login_is_reported_without_the_password(tmp_path, normal_recording):
    with FakeCamera(normal_recording, login=("viewer", "right")) as camera:
        url = camera.url.replace("//", "//viewer:wr0ng/p@ss@")
        with start_daemon(tmp_path / "data", url) as daemon:
            assert daemon.process.wait(20) == 2
            assert "refused the login" in daemon.log.splitlines()[-1]
            assert "wr0ng" not in daemon.log
    assert b"wr0ng" not in (tmp_path / "data/events.db").read_bytes()


@pytest.mark.parametrize(
    ("url", "cause"),
    [
        ("rtps://u:hunter22@127.0.0.1/x", "not an RTSP or HTTP URL"),
        ("video.mp4", "shiftwatch scan"),
        ("rtsp://admin:hunter22/x", "no valid host"),
    ],
)
def test_invalid_url_is_rejected(url, cause):
    message = run_expecting_error("run", url)
    assert cause in message
    assert "hunter22" not in message


def test_sighup_reloads_and_an_invalid_file_changes_nothing(tmp_path, normal_recording):
    with FakeCamera(normal_recording) as camera:
        config = write_config(tmp_path / "c.yaml", one={"url": camera.url})
        with start_daemon(tmp_path / "data", "--config", config) as daemon:
            wait_until(lambda: daemon.get_camera_status("one")["connections"])
            assert "already running" in run_expecting_error(
                "run", camera.url, "--data", daemon.data
            )

            write_config(config, one={"uri": camera.url})
            daemon.process.send_signal(signal.SIGHUP)
            wait_until(lambda: "Did you mean 'url'" in daemon.log)

            write_config(config, one={"url": camera.url}, two={"url": camera.url})
            daemon.process.send_signal(signal.SIGHUP)
            wait_until(lambda: daemon.get_camera_status("two")["frames_analysed"])
            assert daemon.log.count("one: receiving video") == 1


def test_learn_reaches_a_running_daemon_and_is_not_overwritten(tmp_path, videos, normal_recording):
    data = tmp_path / "data"
    with (
        FakeCamera(normal_recording, behaviour="gone") as camera,
        start_daemon(data, camera.url, "--camera", "A") as daemon,
    ):
        wait_until(lambda: daemon.get_camera_status()["state"])
        run_shiftwatch("learn", videos / "runner.mp4", "--camera", "A", "--data", data)
        assert daemon.get_camera_status()["learnt_s"] == pytest.approx(12, abs=0.2)
        daemon.stop()
    assert (
        "24 s"
        in run_shiftwatch("learn", videos / "runner.mp4", "--camera", "A", "--data", data).stdout
    )


def test_systemd_is_notified_while_a_camera_is_offline(tmp_path, normal_recording):
    with (
        socket.socket(socket.AF_UNIX, socket.SOCK_DGRAM) as systemd,
        FakeCamera(normal_recording, behaviour="gone") as camera,
    ):
        systemd.bind("")
        systemd.settimeout(30)
        name = "@" + systemd.getsockname()[1:].decode()
        with start_daemon(tmp_path / "data", camera.url, env=environ | {"NOTIFY_SOCKET": name}):
            assert [systemd.recv(99) for _ in range(3)] == [
                b"READY=1",
                b"WATCHDOG=1",
                b"WATCHDOG=1",
            ]


def test_unknown_home_directory_in_an_option_is_reported():
    assert "no home directory" in run_expecting_error("status", "--data=~nosuchuser/x")


def test_write_lock_is_reported_and_lost_writes_fail_the_exit(data, anomaly_recording, tmp_path):
    with FakeCamera(anomaly_recording, behaviour="gone") as camera, WebhookReceiver() as webhook:
        config = {
            "cameras": {"Square": {"url": camera.url}},
            "alerts": {"webhooks": {"office": webhook.settings | {"kinds": "anomaly"}}},
        }
        (tmp_path / "c.yaml").write_text(json.dumps(config))
        with start_daemon(data, "--config", tmp_path / "c.yaml") as daemon:
            wait_until(lambda: daemon.get_status().get("healthy"), 60)
            (data / SPOOL_DIRECTORY).touch()  # A file at this path makes spooling fail.
            with hold_write_lock(data / "events.db"):
                camera.behaviour = "ok"
                wait_until(webhook.list_accepted_ids, 90)
                assert not query_rows(data, "SELECT id FROM events WHERE kind = 'anomaly'")
                wait_until(lambda: not daemon.get_status()["healthy"])
                assert daemon.get_status()["problem"]
                daemon.process.send_signal(signal.SIGTERM)
                assert daemon.process.wait(30) == 1
