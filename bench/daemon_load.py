"""Measures the daemon's start-up and load on live cameras, and `motion` on the same stream.

CPU and memory count the daemon and its child processes, not the RTSP server.
"""

import itertools
import re
import time
from contextlib import nullcontext
from pathlib import Path
from tempfile import TemporaryDirectory
from urllib.request import urlopen

from motion_process import start_motion

from shiftwatch.video.files import VideoFile
from support import process_usage
from support.benchmark import create_parser
from support.camera import FakeCamera, encode_recording
from support.command import start_daemon, wait_until


def encode_camera_stream(video_path, duration_s=30, size=(640, 360), rate_hz=10, codec="h264"):
    """Encode the first `duration_s` of the video with a camera's typical settings."""
    with VideoFile(video_path) as file:
        frames = itertools.islice(file.read_frames(), 10 * duration_s)
        images = [frame.image.to_ndarray(format="bgr24") for frame in frames]
    options = {"preset": "veryfast", "bf": "0", "crf": "23", "g": str(2 * rate_hz)}
    return encode_recording(
        lambda time_s: images[int(10 * time_s + 0.01)],
        len(images) / 10,
        size,
        rate_hz,
        codec,
        **options,
    )


def list_process_ids(pid):
    children_files = Path(f"/proc/{pid}/task").glob("*/children")
    return [pid, *(int(child) for path in children_files for child in path.read_text().split())]


def measure_memory_mb(daemon):
    """The proportional set size, which counts a page that several processes share only once."""
    texts = (
        Path(f"/proc/{pid}/smaps_rollup").read_text()
        for pid in list_process_ids(daemon.process.pid)
    )
    return sum(int(re.search(r"^Pss: +(\d+)", text, re.M)[1]) for text in texts) * 1024 / 1e6


def measure_startup(recording, settle_s=20, titles=("the first start", "a later start")):
    """The first start also creates the database, which keeps Alembic in memory."""
    with TemporaryDirectory() as temporary_directory, FakeCamera(recording) as camera:
        for title in titles:
            started_s = time.monotonic()
            with start_daemon(Path(temporary_directory, "data"), camera.url) as daemon:
                wait_until(lambda: daemon.get_camera_status().get("lag_ms"))
                first_frame_s = time.monotonic() - started_s
                wait_until(lambda: daemon.get_camera_status()["frames_analysed"])
                first_result_s = time.monotonic() - started_s
                time.sleep(settle_s)
                daemon_only_mb = measure_memory_mb(daemon)
                urlopen(f"http://127.0.0.1:{daemon.port}/login").close()
                print(
                    f"RESULT {title}: first frame analysed after {first_frame_s:.1f} s, "
                    f"its result after {first_result_s:.1f} s; {daemon_only_mb:.0f} MB, and "
                    f"{measure_memory_mb(daemon):.0f} MB "
                    "with the review page"
                )


def measure_load(title, recording, camera_count, measurement_s=30, settle_s=10, with_motion=False):
    name_options = [part for index in range(camera_count) for part in ("--camera", str(index))]
    with (
        TemporaryDirectory() as temporary_directory,
        FakeCamera(recording) as camera,
        start_motion(camera.url, (640, 360), Path(temporary_directory), movie_output="off")
        if with_motion
        else nullcontext() as motion_process,
        start_daemon(
            Path(temporary_directory, "data"), *[camera.url] * camera_count, *name_options
        ) as daemon,
    ):
        wait_until(lambda: daemon.get_camera_status("0")["frames_analysed"], 120)
        time.sleep(settle_s)

        def read_counters():
            daemon_cpu_s = sum(
                map(process_usage.read_cpu_time_s, list_process_ids(daemon.process.pid))
            )
            return (
                daemon.get_status()["cameras"],
                daemon_cpu_s,
                process_usage.read_cpu_time_s(motion_process.pid) if motion_process else 0,
            )

        start_cameras, *start_cpu_s = read_counters()
        time.sleep(measurement_s)
        end_cameras, *end_cpu_s = read_counters()
        memory_mb = measure_memory_mb(daemon)
    daemon_percent, motion_percent = (
        100 * (end - start) / measurement_s
        for start, end in zip(start_cpu_s, end_cpu_s, strict=True)
    )
    rates = [
        (end["frames_analysed"] - start["frames_analysed"]) / measurement_s
        for start, end in zip(start_cameras, end_cameras, strict=True)
    ]
    analysed, dropped = (
        sum(status[f"frames_{counter}"] for status in end_cameras)
        for counter in ("analysed", "dropped")
    )
    print(
        f"RESULT {title}, {camera_count} camera(s): {daemon_percent:.1f}% of one core"
        + (f" (`motion`: {motion_percent:.1f}%)" if with_motion else "")
        + f", {memory_mb:.0f} MB, {dropped / (analysed + dropped):.1%} dropped since the start, "
        f"{min(rates):.1f} to {max(rates):.1f} frames a second each, "
        f"lag {max(status['lag_ms'] for status in end_cameras)} ms",
        flush=True,
    )


def main():
    arguments = create_parser(__doc__).parse_args()
    busy_path = arguments.footage / "ordinary/avenue-10.mp4"
    if arguments.smoke:
        recording = encode_camera_stream(busy_path, 4)
        measure_startup(recording, settle_s=0, titles=["the first start"])
        measure_load("busy", recording, 1, measurement_s=0.5, settle_s=0, with_motion=True)
        return
    busy_recording = encode_camera_stream(busy_path)
    still_recording = encode_camera_stream(arguments.footage / "ordinary/office.mp4", 15)
    measure_startup(busy_recording)
    measure_load("still", still_recording, 1, with_motion=True)
    measure_load("busy", busy_recording, 1, with_motion=True)
    for camera_count in (12, 18, 20, 36):
        measure_load("busy", busy_recording, camera_count)


if __name__ == "__main__":
    main()
