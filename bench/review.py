"""Times the API, the page and `events list` over a million events, while a daemon writes.

Run it with `make bench-review`. It needs Chromium, and 2 GB under build/.
"""

import itertools
import os
import random
import shutil
import statistics
import subprocess
import sys
import threading
import time
import uuid
from contextlib import closing
from pathlib import Path
from tempfile import TemporaryDirectory

from playwright.sync_api import sync_playwright

from shiftwatch.config.schema import RetentionConfig
from shiftwatch.demo.scene import SquareScene, create_runner, create_walkers
from shiftwatch.demo.video import encode_video
from shiftwatch.store import schema
from shiftwatch.store.database import Database
from shiftwatch.store.retention import RetentionManager
from support.benchmark import create_parser
from support.camera import FakeCamera, encode_recording
from support.command import SHIFTWATCH, run_shiftwatch, start_daemon, wait_until
from support.store_fixtures import REGION, render_jpeg
from support.web import get_web_server, list_child_pids, open_chromium

IS_SMOKE = "--smoke" in sys.argv
EVENT_COUNT = 1000 if IS_SMOKE else 1_000_000
DAY_COUNT = 1 if IS_SMOKE else 25
REPEAT_COUNT = 1 if IS_SMOKE else 5
CAMERAS = [f"Camera {number}" for number in range(2 if IS_SMOKE else 16)]
LABEL_WEIGHTS = {
    "fast": 45,
    "presence": 30,
    "erratic": 22,
    "fight": 0.01,
    "covered": 1,
    "offline": 2,
}
KIND_BY_LABEL = {"covered": "tamper", "offline": "offline"}
ATTRIBUTE_FILTERS = [
    "",
    "camera=Camera+3",
    "camera=Camera+3&camera=Camera+9&label=fast",
    "camera=Nowhere",
    "kind=tamper",
    "kind=offline&label=fast",
    "label=fight",
    "verdict=none",
    "verdict=real&camera=Camera+3",
    "pinned=true",
]
PERIOD_FILTERS = ["", "since=1h", "since=7d", "since=20d&until=19d", "until=24d"]
SCORE_FILTERS = ["", "min_score=1.5", "min_score=3.5", "min_score=99"]


def generate_event_rows(now):
    rng = random.Random(1)
    for number in range(EVENT_COUNT):
        at = now - DAY_COUNT * 86_400 * (1 - number / EVENT_COUNT)
        [label] = rng.choices(list(LABEL_WEIGHTS), list(LABEL_WEIGHTS.values()))
        kind = KIND_BY_LABEL.get(label, "anomaly")
        yield {
            "id": str(uuid.UUID(int=rng.getrandbits(128))),
            "site": "bench",
            "camera": rng.choice(CAMERAS),
            "kind": kind,
            "label": label,
            "reason": "faster than anything usual here",
            "score": 1 + rng.expovariate(3) * (kind == "anomaly"),
            "started_at": at,
            "ended_at": min(at + rng.expovariate(1 / (5 if kind == "anomaly" else 600)), now),
            "ongoing": False,
            "frames": int(number >= EVENT_COUNT - 200),
            "best_frame": 0,
            "verdict": rng.choices([None, "false", "real"], [95, 4, 1])[0],
            "pinned": rng.random() < 0.0005,
            "running_s": 0,
            "arrival": number,
        }


def populate_database(data_directory):
    """Insert the events, and for each camera a score per minute and two outages per day."""
    now, boot = time.time(), {"boot_id": "bench", "boot_s": 0, "running_s": 0}
    start = now - DAY_COUNT * 86_400
    with (
        Database(data_directory, create=True) as database,
        database.begin_transaction() as connection,
    ):
        connection.exec_driver_sql("PRAGMA cache_size = -1000000")
        rows = generate_event_rows(now)
        while batch := list(itertools.islice(rows, 20_000)):
            connection.execute(schema.events.insert(), batch)
            frame = (0, now, 1.5, 0.3, 0.1, *REGION, render_jpeg(0))
            for row in batch:
                if row["frames"]:
                    connection.execute(schema.frames.insert().values((row["id"], *frame)))
        for at in range(int(start), int(now), 60):
            minute = {"started_at": at, "score": 0.5, "per_day": 900} | boot
            connection.execute(
                schema.minutes.insert(), [minute | {"camera": camera} for camera in CAMERAS]
            )
        for camera in CAMERAS:
            connection.execute(schema.cameras.insert().values(name=camera, configured=True))
            for at in range(int(start), int(now), 43_200):
                for state, start_s, end_s in ("offline", 0, 30), ("watching", 30, 43_200):
                    span = {"state": state, "started_at": at + start_s, "ended_at": at + end_s}
                    key = {"id": uuid.uuid4().hex, "camera": camera}
                    connection.execute(schema.coverage.insert(), key | span | boot)
    encode_video(
        data_directory / "normal.mp4", SquareScene(create_walkers(30, seed=1)).render_image, 30
    )


def read_cpu_time_s(pid):
    return time.clock_gettime(~pid << 3 | 2)  # Linux's id for that process's CPU clock


def measure_median_s(function, read_cpu_s, repeat_count):
    """Return the median wall time and CPU time. CPU time is insensitive to background load."""

    def measure_once():
        started, start_cpu_s = time.perf_counter(), read_cpu_s()
        function()
        return time.perf_counter() - started, read_cpu_s() - start_cpu_s

    return [
        statistics.median(samples)
        for samples in zip(*(measure_once() for _ in range(repeat_count)), strict=True)
    ]


def time_api(client, read_server_cpu_s):
    timings = []
    combinations = itertools.product(
        ATTRIBUTE_FILTERS, PERIOD_FILTERS, SCORE_FILTERS, ["", "order=rarest"]
    )
    for parts in itertools.islice(combinations, 5 if IS_SMOKE else None):
        path = "/api/events?" + "&".join(filter(None, parts))
        timings.append(
            measure_median_s(
                lambda at=path: client.get(at).raise_for_status(), read_server_cpu_s, 3
            )
        )
    for name, samples in zip(("wall", "CPU"), zip(*timings, strict=True), strict=True):
        figures = f"median {statistics.median(samples):.3f} s, slowest {max(samples):.3f} s"
        print(f"API first page, {len(samples)} filters, {name}: {figures}")
    for path in ("/", "/timeline", "/timeline?since=7d"):
        wall_s, cpu_s = measure_median_s(
            lambda at=path: client.get(at).raise_for_status(), read_server_cpu_s, 3
        )
        print(f"Serving {path}: {wall_s:.3f} s, {cpu_s:.3f} s of CPU")


def time_page(server):
    with sync_playwright() as playwright, closing(open_chromium(playwright)) as browser:
        page = browser.new_page()
        page.goto(server.create_login_link())
        devtools = browser.new_browser_cdp_session()

        def read_browser_cpu_s():
            return sum(
                process["cpuTime"]
                for process in devtools.send("SystemInfo.getProcessInfo")["processInfo"]
            )

        for path in ("/",) if IS_SMOKE else ("/", "/?order=rarest&since=7d"):
            paint_times_ms, timeline_times_ms, cpu_s = [], [], read_browser_cpu_s()
            for _ in range(REPEAT_COUNT):
                page.goto(server.url + path)
                page.wait_for_selector(".legend i", state="attached")
                entries = page.evaluate("performance.getEntries().map((entry) => entry.toJSON())")
                paint = (entry["startTime"] for entry in entries if entry["entryType"] == "paint")
                paint_times_ms.append(max(entries[0]["loadEventEnd"], *paint, 0))
                timeline_times_ms += [
                    entry["responseEnd"] for entry in entries if "/timeline" in entry["name"]
                ]
            paint_s, timeline_s = (
                statistics.median(samples) / 1000 for samples in (paint_times_ms, timeline_times_ms)
            )
            print(f"Page {path}: drawn in {paint_s:.2f} s, its timeline in {timeline_s:.2f} s")
            print(
                f"  Chromium's CPU for both: {(read_browser_cpu_s() - cpu_s) / REPEAT_COUNT:.2f} s"
            )


def time_command(data_directory):
    for limit in ("50",) if IS_SMOKE else ("50", "10000", str(2 * EVENT_COUNT)):
        output_format = "table" if limit == "50" else "csv"
        command = [*SHIFTWATCH, "events", "list", "--limit", limit, "--format", output_format]
        peaks = []

        def run_command(command=(*command, "--data", data_directory), peaks=peaks):
            discard_output = {"stdout": subprocess.DEVNULL, "stderr": subprocess.DEVNULL}
            with subprocess.Popen(command, **discard_output) as process:
                while process.poll() is None:
                    peaks.append(read_memory_mb(process.pid, "status", "VmHWM"))
                    time.sleep(0.01)
            assert process.returncode == 0

        wall_s, cpu_s = measure_median_s(
            run_command,
            lambda: sum(os.times()[2:4]),
            REPEAT_COUNT if output_format == "table" else 1,
        )
        print(f"events list --limit {limit} as {output_format}: {wall_s:.2f} s, ", end="")
        print(f"{cpu_s:.2f} s of CPU, {max(peaks):.0f} MB")


def time_maintenance(data_directory):
    for command in (["check"], ["backup", data_directory / "backup"]):
        started_s = time.perf_counter()
        run_shiftwatch(*command, "--data", data_directory)
        print(f"{command[0]}: {time.perf_counter() - started_s:.1f} s")
    with Database(data_directory) as database:
        with database.begin_transaction() as connection:
            connection.execute(schema.site.update().values(running_s=DAY_COUNT * 86_400))
        retention, passes_s, has_more = RetentionManager(database), [], True
        while has_more:
            started_s = time.perf_counter()
            has_more = retention.expire_events(RetentionConfig(days=DAY_COUNT - 0.5), time.time())
            passes_s.append(time.perf_counter() - started_s)
    print(f"Expiring {EVENT_COUNT // DAY_COUNT // 2} events: {sum(passes_s):.1f} s, ", end="")
    print(f"in passes of at most {max(passes_s):.2f} s")


def read_memory_mb(pid, file, field):
    lines = Path(f"/proc/{pid}/{file}").read_text().splitlines()
    return sum(int(line.split()[1]) for line in lines if line.startswith(f"{field}:")) * 1.024e-3


def print_memory(*pids):
    sizes = (f"{read_memory_mb(pid, 'status', 'VmRSS'):.0f} MB" for pid in pids)
    print("Resident, the daemon and its page:", " + ".join(sizes))


def run_concurrent_clients(server, daemon, duration_s=1 if IS_SMOKE else 20):
    """Send requests from ten threads without pause, and count the daemon's dropped frames."""
    deadline_s, status_codes, before = (
        time.monotonic() + duration_s,
        [],
        daemon.get_camera_status("Live"),
    )

    def request_pages(client):
        event = client.get("/api/events?camera=Live").json()["events"][0]["id"]
        paths = ["/", "/timeline", f"/events/{event}", f"/api/events/{event}/frames/0.jpg"]
        paths += ["/?order=rarest", "/api/cameras", "/api/camera/snapshot.jpg?name=Live"]
        for path in itertools.takewhile(lambda _: time.monotonic() < deadline_s, paths * 1000):
            status_codes.append(client.get(path).status_code)

    threads = [
        threading.Thread(target=request_pages, args=[server.create_client("viewer")])
        for _ in range(10)
    ]
    for thread in threads:
        thread.start()
    for thread in threads:
        thread.join()
    after = daemon.get_camera_status("Live")
    analysed, dropped = (after[key] - before[key] for key in ("frames_analysed", "frames_dropped"))
    print(
        f"Ten clients, {status_codes.count(200)} of {len(status_codes)} requests answered: ", end=""
    )
    print(f"{analysed} frames analysed, {dropped} dropped")


def run_benchmark(work_directory):
    template_directory, data_directory = work_directory / "stock", work_directory / "data"
    if not (template_directory / "normal.mp4").exists():
        shutil.rmtree(template_directory, ignore_errors=True)
        populate_database(template_directory)
    shutil.rmtree(data_directory, ignore_errors=True)
    shutil.copytree(template_directory, data_directory)
    run_shiftwatch(
        "learn", data_directory / "normal.mp4", "--camera", "Live", "--data", data_directory
    )
    os.sync()
    recording = encode_recording(
        SquareScene([*create_walkers(12, seed=2), create_runner(2)]).render_image,
        12,
        size=(640, 360),
    )
    with (
        FakeCamera(recording) as camera,
        start_daemon(data_directory, camera.url, "--camera", "Live") as daemon,
    ):
        wait_until(lambda: "(event " in daemon.log, 120)
        server = get_web_server(daemon)
        # Queries look up the gaps of configured cameras only.
        with server.database.begin_transaction() as connection:
            connection.execute(schema.cameras.update().values(configured=True))
        server.create_client("viewer").get("/").raise_for_status()
        [web_pid] = list_child_pids(daemon.process.pid)
        print_memory(daemon.process.pid, web_pid)
        time_api(server.create_client("viewer"), lambda: read_cpu_time_s(web_pid))
        time_page(server)
        run_concurrent_clients(server, daemon)
        print_memory(daemon.process.pid, web_pid)
        time_command(data_directory)
        print(f"Load average: {os.getloadavg()[1]:.1f}")
        daemon.stop()
    time_maintenance(data_directory)


if __name__ == "__main__":
    parser = create_parser(__doc__, needs_footage=False)
    parser.add_argument("work_directory", type=Path, nargs="?", help="kept between runs")
    with TemporaryDirectory() as temporary_directory:
        run_benchmark(parser.parse_args().work_directory or Path(temporary_directory))
