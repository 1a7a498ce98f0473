"""Fault and endurance trials. `make trials` runs them at full length."""

import json
import os
import random
import re
import signal
import subprocess
import sys
import time
from contextlib import ExitStack
from datetime import datetime
from pathlib import Path

import cv2
import pytest
from sqlalchemy import text

from shiftwatch.config.cameras import AnalysisConfig
from shiftwatch.config.loading import load_config
from shiftwatch.config.schema import Config
from shiftwatch.core.clock import format_local_time
from shiftwatch.core.errors import UserError
from shiftwatch.daemon.service import Daemon
from shiftwatch.demo.scene import SquareScene, create_runner, create_walkers
from shiftwatch.demo.video import encode_video
from shiftwatch.offline.analyzer import OfflineAnalyzer
from shiftwatch.scoring.baseline import Baseline
from shiftwatch.store.check import find_clip_problems, find_database_problems
from shiftwatch.store.database import Database
from shiftwatch.store.recovery import close_interrupted_events
from shiftwatch.video.files import VideoFile
from support import nuisances, process_usage
from support.camera import FakeCamera, encode_recording
from support.clock import FakeClock
from support.command import (
    list_events,
    start_daemon,
    wait_until,
)
from support.sinks import CollectingSink, add_event, query_column
from support.store_faults import fill_disk, mount_tmpfs

IS_FULL_TRIAL = bool(os.environ.get("SHIFTWATCH_FULL_TRIALS"))
pytestmark = [pytest.mark.slow, pytest.mark.timeout(3600 if IS_FULL_TRIAL else 600)]


def downscale_scene(render_image):
    return lambda time_s: cv2.resize(render_image(time_s), (160, 90), interpolation=cv2.INTER_AREA)


def write_config(path, cameras):
    urls = {str(index): {"url": camera.url} for index, camera in enumerate(cameras)}
    path.write_text(json.dumps({"cameras": urls}))
    return path


def test_kills_lose_no_announced_event(tmp_path):
    encode_video(
        tmp_path / "v.mp4", downscale_scene(SquareScene(create_walkers(9, seed=1)).render_image), 9
    )
    data = tmp_path / "data"
    rng = random.Random(0)
    output = ""
    kill_count = 200 if IS_FULL_TRIAL else 20
    Database(data, create=True).close()
    command = [sys.executable, "-m", "support.busy_writer", data, tmp_path / "v.mp4"]
    pipes = {"stdin": subprocess.PIPE, "stdout": subprocess.PIPE, "text": True, "bufsize": 1}
    with subprocess.Popen(command, cwd=Path(__file__).parents[1], **pipes) as parent:
        for _ in range(kill_count):
            parent.stdin.write("\n")
            pid = int(parent.stdout.readline().split()[1])
            if rng.random() < 0.9:  # the rest die while starting, and recovering
                output += parent.stdout.readline()
            time.sleep(rng.uniform(0, 0.1))
            os.kill(pid, signal.SIGKILL)
            while "ended" not in (line := parent.stdout.readline()):
                output += line
            assert line == "ended 9\n"

    with Database(data) as database:
        with database.begin_transaction() as connection:
            close_interrupted_events(connection, data)
        assert find_database_problems(database) + list(find_clip_problems(database)) == []
        with database.open_connection() as connection:
            stored = dict(connection.execute(text("SELECT id, frames FROM events")).all())
    announced = re.findall(r"\(event (\S+)\)", output)
    assert len(announced) >= kill_count / 2
    assert all(stored.get(item) for item in announced)
    frames = re.findall(r"frame (\S+) (\d+)\n", output)
    assert all(stored[event_id] > int(number) for event_id, number in frames)
    print(f"{kill_count} kills: {len(announced)} events, {sum(stored.values())} frames intact")


@pytest.fixture
def small_disk(tmp_path):
    with mount_tmpfs(tmp_path / "disk", 24) as path_and_prefix:
        yield path_and_prefix


def test_full_disk_keeps_history_and_recovers_automatically(
    small_disk, data, anomaly_recording, tmp_path
):
    disk, command_prefix = small_disk
    subprocess.run(["cp", "-r", data, disk / "data"], check=True)

    def list_stored_events():
        listing = ["events", "list", "--format", "json", "--data", tmp_path / "disk/data"]
        return json.loads(
            subprocess.check_output([*command_prefix, sys.executable, "-m", "shiftwatch", *listing])
        )

    def wait_for_next_event():
        pattern = re.compile(r"usual here \(event (\S+)\)")
        log_offset = len(daemon.log)
        return wait_until(lambda: pattern.search(daemon.log, log_offset), 60)[1]

    with (
        FakeCamera(anomaly_recording) as camera,
        start_daemon(
            tmp_path / "disk/data",
            camera.url,
            "--camera",
            "Square",
            prefix=command_prefix,
            log=tmp_path / "log",
        ) as daemon,
    ):
        daemon.data = disk / "data"
        first = wait_for_next_event()
        fill_disk(disk / "filler")
        wait_until(lambda: "disk is full" in str(daemon.get_status()["problem"]))
        second = wait_for_next_event()
        frame_counts = {event["id"]: event["frames"] for event in list_stored_events()}
        assert frame_counts[first] > 0 == frame_counts[second]

        (disk / "filler").unlink()
        wait_until(lambda: daemon.get_status()["problem"] is None)
        third = wait_for_next_event()
        wait_until(
            lambda: any(
                item["id"] == third and item["frames"] and item["clip"]
                for item in list_stored_events()
            )
        )
        assert daemon.get_camera_status()["connections"] == 1


def test_faulty_cameras_reconnect_without_affecting_others(tmp_path):
    length_s, count = (1800, 8) if IS_FULL_TRIAL else (30, 4)
    # The scene is empty, so that the result does not depend on the CPU.
    scene = nuisances.overlay_nuisance(SquareScene([]).render_image, nuisances.add_sensor_noise)
    sizes = [encode_recording(scene, 3, size) for size in ((320, 180), (240, 320), (426, 240))]
    rng, samples, recovery_times_s = random.Random(0), [], []
    with ExitStack() as stack:
        cameras = [stack.enter_context(FakeCamera(sizes[0])) for _ in range(count)]
        config = write_config(tmp_path / "c.yaml", cameras)
        daemon = stack.enter_context(start_daemon(tmp_path / "data", "--config", config))
        wait_until(
            lambda: all(
                daemon.get_camera_status(str(n))["frames_analysed"] > 20 for n in range(count)
            )
        )
        # Drops are counted from here, because the claim is that faulty cameras cause none. Earlier
        # drops depend on the machine's load while every camera fills its first model window.
        startup_drop_counts = [item["frames_dropped"] for item in daemon.get_status()["cameras"]]
        deadline_s, faulty_indexes = time.monotonic() + length_s, range(count // 4, count)
        while time.monotonic() < deadline_s:
            for index in faulty_indexes:
                cameras[index].behaviour = rng.choice(["gone", "stalled", "chatty", "ok"])
                cameras[index].recording = rng.choice(sizes)
            time.sleep(rng.uniform(2, 12))
            before = daemon.get_status()["cameras"]
            for index in faulty_indexes:
                cameras[index].behaviour = "ok"
            restored_at_s = time.monotonic()
            for index in faulty_indexes:
                target_count = (
                    before[index]["frames_analysed"] + 10
                )  # more than the ring buffer held
                wait_until(
                    lambda name=str(index), target_count=target_count: (
                        daemon.get_camera_status(name)["frames_analysed"] > target_count
                    )
                )
            recovery_times_s.append(
                time.monotonic() - restored_at_s - 2
            )  # it took 2 s to send those frames
            samples.append(process_usage.read_resource_usage(daemon.process.pid))
        for index, healthy in enumerate(daemon.get_status()["cameras"][: count // 4]):
            assert (healthy["frames_dropped"], healthy["connections"]) == (
                startup_drop_counts[index],
                1,
            )
            assert (
                cameras[index].sent_count - healthy["frames_analysed"]
                < 30 + startup_drop_counts[index]
            )
        daemon.stop()
    early, late = samples[len(samples) // 3], samples[-1]
    print(f"{len(samples)} rounds; slowest return {max(recovery_times_s):.1f} s; {early} -> {late}")
    assert max(recovery_times_s) <= 10
    assert late["megabytes"] < early["megabytes"] + 15
    assert all(late[item] <= early[item] + 2 for item in ("threads", "descriptors"))
    assert list_events(tmp_path / "data") == []


def test_month_with_clock_steps_and_daylight_saving(tmp_path, berlin):
    true_boot = datetime.fromisoformat("2026-03-10T00:00+01:00").timestamp()
    clock, true_times, quota = FakeClock(boot_time=0.0), {}, 3_000_000
    steps = {30: true_boot - 7 * 86_400, 50: true_boot, 300: true_boot + 4e8, 310: true_boot}
    config = Config(retention={"days": 20, "quota": "3 MB"})
    with Daemon(tmp_path, lambda: config, clock, max_worker_count=1) as daemon:
        for hour in range(30 * 24):
            clock.elapsed_s = 3600.0 * (hour + 1)
            clock.boot_time = steps.get(hour, clock.boot_time)
            daemon.tick()
            true_times[add_event(daemon.writer, clock, 20_000 if hour > 690 else 500)] = (
                true_boot + clock.elapsed_s
            )
            if hour == 309:
                assert len(query_column(daemon.writer, "SELECT id FROM events")) == 310
        wait_until(lambda: daemon.writer.retention.measure_used_bytes() <= quota)
    stored = {
        item["id"]: datetime.fromisoformat(item["started_at"]).timestamp()
        for item in list_events(tmp_path)
    }
    assert stored == dict(list(true_times.items())[-len(stored) :])
    assert 20 * 24 <= len(stored) <= 20 * 24 + 2
    assert {format_local_time(item)[-6:] for item in stored.values()} == {"+01:00", "+02:00"}
    assert (
        sum(item.stat().st_size for item in [tmp_path / "events.db", *tmp_path.glob("clips/*")])
        <= quota
    )


def corrupt_bytes(data, rng):
    data = bytearray(data[: rng.randrange(len(data))] if rng.random() < 0.3 else data)
    for _ in range(rng.choice([0, 1, 3, 30]) if data else 0):
        start = rng.randrange(len(data))
        data[start : start + rng.choice([1, 1, 4])] = rng.choice(
            [
                rng.randbytes(1),
                rng.randbytes(4),
                b"\xff" * 4,
                bytes([rng.choice(b"\n :[{&*!-'")]),
            ]
        )
    return data


def test_corrupt_files_yield_a_result_or_a_user_error(tmp_path, backend):
    rng, analyzer, refused = random.Random(0), OfflineAnalyzer(backend, AnalysisConfig()), 0
    originals = [tmp_path / f"v.{suffix}" for suffix in ("mp4", "mkv", "ts", "avi")]
    for path in originals:
        encode_video(path, downscale_scene(SquareScene([create_runner(-1)]).render_image), 1.2)
    (config := tmp_path / "c.yaml").write_text(
        "site: Yard\nretention: {days: 7, quota: 2 GB}\ncameras:\n  Gate: &gate\n"
        "    url: rtsp://192.0.2.1/s\n    username: u\n    password: 'p@ss'\n"
        "    schedule: [mon-fri 18:00-07:00]\n    ignore: [[[0, 0], [1, 0], [1, 1]]]\n"
        "  Two: *gate\n"
    )
    baseline = Baseline()
    analyzer.update_baseline(originals[:1], baseline)
    baseline.incident_s = 2  # so that the runner is unusual, and clips are cut from the damage
    videos, configurations = (300, 700) if IS_FULL_TRIAL else (30, 300)
    for path in [*rng.choices(originals, k=videos), *[config] * configurations]:
        (broken := path.with_stem("broken")).write_bytes(corrupt_bytes(path.read_bytes(), rng))
        try:
            if path is config:
                load_config(broken)
                continue
            with VideoFile(broken) as video:
                video.get_start_time()
                assert list(analyzer.scan_video(video, baseline, "cam", CollectingSink()))
        except UserError as error:
            assert "broken" in str(error)
            refused += 1
    print(f"{videos + configurations} damaged files, {refused} refused")
    assert 0 < refused < videos + configurations


def test_idle_cameras_write_under_50_mb_per_day(tmp_path):
    """The fake clock advances a minute per tick, so a day's writes take minutes."""
    hours, clock = 24 if IS_FULL_TRIAL else 2, FakeClock()
    static_recording = encode_recording(
        nuisances.overlay_nuisance(SquareScene([]).render_image, nuisances.add_sensor_noise), 3
    )
    with ExitStack() as stack:
        cameras = [stack.enter_context(FakeCamera(static_recording)) for _ in range(4)]
        config = load_config(write_config(tmp_path / "c.yaml", cameras))
        daemon = stack.enter_context(
            Daemon(tmp_path / "data", lambda: config, clock, max_worker_count=1)
        )
        wait_until(lambda: all(status["armed"] for status in daemon.list_camera_statuses()), 60)
        before = process_usage.read_written_bytes(os.getpid())
        for _ in range(60 * hours):
            clock.elapsed_s += 60
            daemon.tick()
            time.sleep(0.1)
        assert daemon.writer.wait_until_flushed(30)
        per_day = (process_usage.read_written_bytes(os.getpid()) - before) * 24 / hours
    print(f"{per_day / 1e6:.1f} MB a day")
    assert per_day < 50e6
