"""The main job as a new user does it: a plain install, real footage and a real RTSP server."""

import json
import os
import shutil
import sqlite3
import subprocess
import sys
from contextlib import closing
from pathlib import Path
from urllib.parse import quote

import av
import cv2
import numpy as np
import pytest

from support.command import (
    list_events,
    require_dependency,
    require_program,
    run_shiftwatch,
    start_daemon,
    wait_until,
)
from support.mediamtx import PASSWORD, USER, publish_video, start_mediamtx

pytestmark = pytest.mark.slow
ROOT = Path(__file__).parents[1]


def test_unlocked_wheel_runs_the_demo_outside_the_checkout(tmp_path):
    """Resolves the newest release of each dependency, as a user's install does."""
    uv = require_dependency(shutil.which("uv", path=ROOT / ".tools/uv/bin"), "uv, from `make test`")
    subprocess.run([uv, "build", "--quiet", "--wheel", "--out-dir", tmp_path, ROOT], check=True)
    [wheel] = tmp_path.glob("*.whl")
    assert wheel.stat().st_size < 25_000_000
    locations = {"UV_TOOL_DIR": str(tmp_path / "tools"), "UV_TOOL_BIN_DIR": str(tmp_path / "bin")}
    install = [uv, "tool", "install", "--quiet", "--python", sys.executable, wheel]
    subprocess.run(install, check=True, cwd=tmp_path, env=os.environ | locations)

    def run_installed(*arguments):
        command = [tmp_path / "bin/shiftwatch", *arguments]
        return subprocess.run(command, capture_output=True, text=True, cwd=tmp_path)

    assert "evaluate" in run_installed("--help").stdout
    assert "anomaly" in run_installed("demo").stdout
    refused = run_installed("train", "tar", "x", "--out", "y")
    assert (refused.returncode, "[train]" in refused.stderr) == (2, True)


@pytest.fixture(scope="module")
def ped2_data(footage, tmp_path_factory):
    data = tmp_path_factory.mktemp("ped2") / "data"
    run_shiftwatch("learn", footage / "ucsd-ped2/train", "--camera", "Ped2", "--data", data)
    return data


def record_event_over_rtsp(video, data, name, directory):
    """Returns the stored frames of the first event."""
    with start_mediamtx(directory) as port, publish_video(video, port, "cam", loop=True):
        camera = {"url": f"rtsp://127.0.0.1:{port}/cam", "username": USER, "password": PASSWORD}
        (directory / "c.yaml").write_text(json.dumps({"cameras": {name: camera}}))
        with start_daemon(data, "--config", directory / "c.yaml") as daemon:
            wait_until(lambda: "(event " in daemon.log, 90)
            analysed_count = daemon.get_camera_status()["frames_analysed"]
            wait_until(lambda: daemon.get_camera_status()["frames_analysed"] > analysed_count + 20)
            daemon.stop()
            for secret in (PASSWORD, quote(PASSWORD, safe="")):
                assert secret not in daemon.log
                assert secret.encode() not in (data / "events.db").read_bytes()
    event = list_events(data, "--kind", "anomaly")[-1]
    run_shiftwatch("check", "--data", data)
    with av.open(data / event["clip"]) as clip:
        assert len(list(clip.decode(video=0))) >= 20
    with closing(sqlite3.connect(data / "events.db")) as database:
        database.row_factory = sqlite3.Row
        return database.execute(
            "SELECT * FROM frames WHERE event_id = ?", (event["id"],)
        ).fetchall()


def test_daemon_detects_the_runner_over_rtsp(data, videos, tmp_path):
    frames = record_event_over_rtsp(videos / "runner.mp4", data, "Square", tmp_path)
    assert all(frame["region_bottom"] > 0.6 for frame in frames[1:])
    assert len(frames) >= 3


def test_daemon_detects_the_ped2_van_over_rtsp(footage, ped2_data, tmp_path):
    source, video = footage / "ucsd-ped2/test/Test004.mp4", tmp_path / "camera.mp4"
    encoder_options = [
        "-c:v",
        "libx264",
        "-preset",
        "veryfast",
        "-crf",
        "18",
        "-g",
        "10",
        "-bf",
        "0",
    ]
    subprocess.run(
        [require_program("ffmpeg"), "-v", "error", "-i", source, *encoder_options, video],
        check=True,
    )
    frames = record_event_over_rtsp(video, ped2_data, "Ped2", tmp_path)

    capture = cv2.VideoCapture(str(source))
    images = np.array([capture.read()[1][::4, ::4, 0] for _ in range(180)], float)
    masks = np.load(footage / "ucsd-ped2/masks.npz")["Test004"]
    hits = []
    for frame in frames:
        stored = cv2.imdecode(np.frombuffer(frame["jpeg"], "u1"), 0)[::4, ::4]
        mask = masks[np.abs(images - stored).mean(axis=(1, 2)).argmin()]
        rows = slice(*(int(240 * frame[f"region_{side}"]) for side in ("top", "bottom")))
        columns = slice(*(int(360 * frame[f"region_{side}"]) for side in ("left", "right")))
        hits.append(mask[rows, columns].any())
    assert np.mean(hits) >= 0.7
