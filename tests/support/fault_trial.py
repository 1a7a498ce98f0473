"""Injects seeded faults into a live daemon, and then audits its data directory.

It must run inside the mount namespace of the tmpfs that it fills:
python -m support.fault_trial TMPFS_DATA_DIRECTORY WORK_DIRECTORY FAULT_COUNT SEED
"""

import base64
import json
import os
import random
import re
import signal
import sqlite3
import sys
import time
from collections import Counter
from contextlib import ExitStack, closing, contextmanager, suppress
from pathlib import Path

import av
import cv2
import numpy as np

from shiftwatch.config.cameras import AnalysisConfig
from shiftwatch.core.errors import UserError
from shiftwatch.demo.scene import SquareScene, create_runner, create_walkers
from shiftwatch.ipc.control import send_command
from shiftwatch.store import settings
from shiftwatch.store.check import find_database_problems
from shiftwatch.store.database import Database
from shiftwatch.store.sqlite_engine import connect_to_file
from support.camera import FakeCamera, encode_recording
from support.command import start_daemon, wait_until
from support.store_faults import PAGE_BYTES, fill_disk, hold_write_lock, overwrite_page
from support.store_fixtures import add_event

CAMERA = "Square"
SITE = "home"
PRIVACY_MASK = ((0, 0), (0.25, 0), (0.25, 0.25), (0, 0.25))
MAX_MASKED_LUMA = 24
"""Compression leaves masked pixels slightly above black."""
INITIAL_EVENT_COUNT = 100
TIMEOUT_S = 180
FAULT_WEIGHTS = {
    "kill_daemon": 10,
    "fill_data_disk": 22,
    "corrupt_page": 22,
    "lock_database": 18,
    "reload_config": 22,
    "stop_while_locked": 4,
    "truncate_database": 2,
}


def find_event_rows(data):
    """Returns the ids of the event rows in raw database bytes, where `site` follows `id`."""
    pattern = rb"([0-9a-f]{8}(?:-[0-9a-f]{4}){3}-[0-9a-f]{12})" + SITE.encode()
    return {event_id.decode() for event_id in re.findall(pattern, data)}


def measure_masked_luma(image):
    """Returns the maximum inside the mask, excluding the blocks along its edge."""
    height, width = image.shape
    return int(image[: height // 6, : width // 5].max())


def decode_jpeg(jpeg):
    return cv2.imdecode(np.frombuffer(jpeg, np.uint8), cv2.IMREAD_GRAYSCALE)


class FaultTrial:
    def __init__(self, data_directory, work_directory, camera_url, seed):
        self.data_directory = data_directory
        self.database_path = data_directory / "events.db"
        self.work_directory = work_directory
        self.config_path = work_directory / "config.yaml"
        self.camera_url = camera_url
        self.rng = random.Random(seed)
        self.daemon_stack = ExitStack()
        self.start_count = 0
        self.destroyed_ids = set()
        """Events whose row was in bytes that a fault overwrote or cut off."""
        self.checked_frame_keys = set()
        self.masked_lumas = {"snapshots": [], "frames": [], "clip_frames": []}

    def prepare_data(self):
        with Database(self.data_directory) as database:
            settings.save_overrides(database, CAMERA, AnalysisConfig(privacy=[PRIVACY_MASK]), None)
            self.initial_ids = {add_event(database, frames=1) for _ in range(INITIAL_EVENT_COUNT)}
        self.write_config()

    def write_config(self, **extra_keys):
        config = {"site": SITE, "cameras": {CAMERA: {"url": self.camera_url}}, **extra_keys}
        self.config_path.write_text(json.dumps(config))

    def start(self):
        self.start_count += 1
        log_path = self.work_directory / f"daemon-{self.start_count:03d}.log"
        self.daemon = self.daemon_stack.enter_context(
            start_daemon(self.data_directory, "--config", self.config_path, log=log_path)
        )
        wait_until(lambda: self.daemon.get_status()["cameras"], TIMEOUT_S)

    def stop(self):
        self.daemon.process.send_signal(signal.SIGTERM)
        assert self.daemon.process.wait(TIMEOUT_S) == 0, self.daemon.log
        self.daemon_stack.close()

    def kill_daemon(self):
        assert self.daemon.process.poll() is None, self.daemon.log
        self.daemon_stack.close()
        self.start()

    def fill_data_disk(self):
        filler_path = self.data_directory.with_name("filler")
        fill_disk(filler_path)
        time.sleep(self.rng.uniform(0.2, 2))
        filler_path.unlink()

    def corrupt_page(self):
        # The daemon is paused, so that the page cannot change between reading and overwriting it.
        fraction = self.rng.random()
        with self.pause_daemon(), suppress(FileNotFoundError):
            data = self.database_path.read_bytes()
            page_index = int(fraction * (len(data) // PAGE_BYTES))
            self.destroyed_ids |= find_event_rows(data[page_index * PAGE_BYTES :][:PAGE_BYTES])
            overwrite_page(self.database_path, page_index + 1)

    def truncate_database(self):
        fraction = self.rng.uniform(0.5, 1)
        with self.pause_daemon(), suppress(FileNotFoundError):
            data = self.database_path.read_bytes()
            size_bytes = int(fraction * (len(data) // PAGE_BYTES)) * PAGE_BYTES
            self.destroyed_ids |= find_event_rows(data[size_bytes:])
            os.truncate(self.database_path, size_bytes)

    @contextmanager
    def pause_daemon(self):
        self.daemon.process.send_signal(signal.SIGSTOP)
        os.waitpid(self.daemon.process.pid, os.WUNTRACED)
        try:
            yield
        finally:
            self.daemon.process.send_signal(signal.SIGCONT)

    @contextmanager
    def hold_lock_if_readable(self):
        with ExitStack() as stack:
            with suppress(sqlite3.DatabaseError):  # an earlier fault has damaged the header
                stack.enter_context(hold_write_lock(self.database_path))
            yield

    def lock_database(self):
        with self.hold_lock_if_readable():
            time.sleep(self.rng.uniform(0.2, 3))

    def stop_while_locked(self):
        with self.hold_lock_if_readable():
            time.sleep(1)
            self.stop()
        self.start()

    def reload_config(self):
        is_valid = self.rng.random() < 0.7
        days = self.rng.randrange(10, 40)
        self.write_config(**{"retention" if is_valid else "retension": {"days": days}})
        self.daemon.process.send_signal(signal.SIGHUP)
        time.sleep(0.5)
        self.write_config()

    def check_snapshot(self):
        with suppress(UserError):
            jpeg = base64.b64decode(send_command(self.data_directory, "snapshot", camera=CAMERA))
            if jpeg:
                self.masked_lumas["snapshots"].append(measure_masked_luma(decode_jpeg(jpeg)))

    def check_new_frames(self):
        """Runs after each fault, because a later one may destroy the frames."""
        query = "SELECT id, number, jpeg FROM events JOIN frames ON id = event_id WHERE camera = ?"
        with (
            suppress(sqlite3.DatabaseError),
            closing(connect_to_file(self.database_path, "mode=ro")) as connection,
        ):
            for event_id, number, jpeg in connection.execute(query, [CAMERA]).fetchall():
                is_overwritten = not isinstance(jpeg, bytes) or b"\xff" * 8 in jpeg
                if is_overwritten or (event_id, number) in self.checked_frame_keys:
                    continue
                self.checked_frame_keys.add((event_id, number))
                if (image := decode_jpeg(jpeg)) is not None:
                    self.masked_lumas["frames"].append(measure_masked_luma(image))

    def list_announced_ids(self):
        logs = "".join(path.read_text() for path in self.work_directory.glob("daemon-*.log"))
        return set(re.findall(r"\(event (\S+)\)", logs))

    def wait_for_anomaly(self):
        pattern = rf"{CAMERA}: .*\(event "
        wait_until(lambda: re.search(pattern, self.daemon.log), TIMEOUT_S)

    def is_database_intact(self):
        if list(self.data_directory.glob("*.progress")):
            return False
        with suppress(UserError), Database(self.data_directory) as database:
            return not find_database_problems(database)
        return False

    def audit_data(self):
        with closing(sqlite3.connect(self.database_path)) as connection:
            stored_ids = {event_id for (event_id,) in connection.execute("SELECT id FROM events")}
        self.check_new_frames()
        for path in self.data_directory.glob("clips/*.mp4"):
            with suppress(av.FFmpegError), av.open(path) as container:
                for frame in container.decode(video=0):
                    image = frame.to_ndarray(format="gray")
                    self.masked_lumas["clip_frames"].append(measure_masked_luma(image))
        announced_ids = self.list_announced_ids()
        missing_ids = (announced_ids | self.initial_ids) - stored_ids
        return {
            "initial_event_count": len(self.initial_ids),
            "announced_count": len(announced_ids),
            "destroyed_count": len(missing_ids & self.destroyed_ids),
            "lost_ids": sorted(missing_ids - self.destroyed_ids),
            "recovery_count": len(list(self.data_directory.glob("corrupt-*.db"))),
            "image_counts": {kind: len(lumas) for kind, lumas in self.masked_lumas.items()},
            "unmasked_count": sum(
                luma > MAX_MASKED_LUMA for lumas in self.masked_lumas.values() for luma in lumas
            ),
        }

    def run(self, fault_count):
        """Each kind of fault occurs at least once."""
        fault_names = list(FAULT_WEIGHTS)
        extra_count = fault_count - len(fault_names)
        fault_names += self.rng.choices(fault_names, FAULT_WEIGHTS.values(), k=extra_count)
        self.rng.shuffle(fault_names)
        self.prepare_data()
        with self.daemon_stack:
            self.start()
            self.wait_for_anomaly()
            self.check_new_frames()
            for index, name in enumerate(fault_names, 1):
                print(f"fault {index}: {name}", file=sys.stderr, flush=True)
                getattr(self, name)()
                time.sleep(self.rng.uniform(0, 0.5))
                self.check_snapshot()
                self.check_new_frames()
            self.kill_daemon()  # the check at start finds damage that nothing has read yet
            wait_until(self.is_database_intact, TIMEOUT_S)
            wait_until(lambda: self.daemon.get_camera_status()["frames_analysed"], TIMEOUT_S)
            self.check_snapshot()
            self.stop()
        return {"faults": Counter(fault_names), **self.audit_data()}


def main():
    data_directory, work_directory = map(Path, sys.argv[1:3])
    fault_count, seed = map(int, sys.argv[3:5])
    scene = SquareScene([*create_walkers(12, seed=2), create_runner(2)])
    assert measure_masked_luma(scene.render_image(0).min(axis=2)) > 2 * MAX_MASKED_LUMA
    with FakeCamera(encode_recording(scene.render_image, 12)) as camera:
        report = FaultTrial(data_directory, work_directory, camera.url, seed).run(fault_count)
    (work_directory / "report.json").write_text(json.dumps(report))


if __name__ == "__main__":
    main()
