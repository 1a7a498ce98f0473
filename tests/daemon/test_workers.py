"""Cameras in worker processes."""

import os
import signal
from pathlib import Path

import pytest

from shiftwatch.store.database import Database
from shiftwatch.store.gaps import query_gaps
from shiftwatch.store.search import EventFilter
from support.camera import FakeCamera
from support.command import list_events, require_dependency, start_daemon, wait_until
from support.web import list_child_pids


@pytest.mark.slow
def test_crashed_worker_costs_only_its_own_camera_a_gap(data, anomaly_recording):
    require_dependency(os.process_cpu_count() > 1, "two cores")
    with FakeCamera(anomaly_recording) as camera:
        config_path = data / "shiftwatch.yaml"
        config_path.write_text(
            f"cameras:\n  Square:\n    url: {camera.url}\n  Yard:\n    url: {camera.url}2\n"
        )
        with start_daemon(data, "--config", config_path) as daemon:

            def count_frames():
                return {
                    name: daemon.get_camera_status(name)["frames_analysed"]
                    for name in ("Square", "Yard")
                }

            def list_worker_pids():
                return sorted(
                    pid
                    for pid in list_child_pids(daemon.process.pid)
                    if b"shiftwatch.worker" in Path(f"/proc/{pid}/cmdline").read_bytes()
                )

            wait_until(lambda: min(count_frames().values()) > 30, 60)
            wait_until(lambda: list_events(data, "--camera", "Square", "--kind", "anomaly"), 60)
            first_pid, second_pid = list_worker_pids()
            os.kill(first_pid, signal.SIGKILL)
            wait_until(lambda: len(set(list_worker_pids()) - {first_pid}) == 2)
            assert second_pid in list_worker_pids()
            counts = count_frames()
            wait_until(
                lambda: all(count > counts[name] + 20 for name, count in count_frames().items()), 60
            )
            daemon.stop()
    assert not any(event["ongoing"] for event in list_events(data))
    with Database(data) as database, database.open_connection() as connection:
        gaps = query_gaps(connection, EventFilter(), is_running=False)
    assert len({gap.camera for gap in gaps if "worker process stopped" in gap.cause}) == 1
