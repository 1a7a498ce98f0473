"""Times a hub's first page over a million events, and its ingestion from 20 gateways.

Run it with `make bench-hub`. It needs PostgreSQL's server, and 3 GB in the temporary directory.
With `--smoke`, it runs every step on a tiny data set.
"""

import itertools
import multiprocessing
import os
import random
import statistics
import tempfile
import time
from contextlib import suppress
from pathlib import Path

from review import (
    ATTRIBUTE_FILTERS,
    DAY_COUNT,
    EVENT_COUNT,
    IS_SMOKE,
    PERIOD_FILTERS,
    SCORE_FILTERS,
    generate_event_rows,
    measure_median_s,
    read_cpu_time_s,
)

from shiftwatch.core.records import CoverageRecord, EventRecord, FrameRecord
from shiftwatch.store import history
from shiftwatch.store.database import Database
from shiftwatch.store.event_writes import save_event
from support.postgres import Gateway, start_cluster
from support.store_fixtures import REGION
from support.web import list_child_pids, start_web_server

SITES = [f"Site {number}" for number in range(1 if IS_SMOKE else 20)]
CAMERAS_PER_SITE = 4
EVENTS_PER_GATEWAY = 2 if IS_SMOKE else 50
REPORTS_PER_GATEWAY = 2 if IS_SMOKE else 20
REPEAT_COUNT = 1 if IS_SMOKE else 3
FILTER_STEP = 97 if IS_SMOKE else 1
FRAMES_PER_EVENT = 15
JPEG_BYTES = 40_000
HALF_DAY_S = 43_200
GENERATED_COLUMNS = (
    "kind",
    "label",
    "reason",
    "score",
    "started_at",
    "ended_at",
    "ongoing",
    "verdict",
    "pinned",
    "arrival",
)
SITE_FILTERS = ["site=Site+3", "site=Site+3&camera=Camera+13", "site=Site+3&site=Site+9&label=fast"]
CERTIFICATE_COMMAND = (
    "openssl req -x509 -newkey ec -pkeyopt ec_paramgen_curve:P-256 -nodes -subj /CN=hub "
    "-addext subjectAltName=IP:127.0.0.1 -keyout data/server.key -out data/server.crt"
)


def populate_hub(server, hub, gateways):
    """Stores the events of bench/review.py, and two outages a day for each camera."""
    now = time.time()
    rng = random.Random(2)
    cameras_by_site = {
        site: [f"Camera {(4 * site_index + index) % 16}" for index in range(CAMERAS_PER_SITE)]
        for site_index, site in enumerate(SITES)
    }
    columns = "id, gateway, source_id, site, camera, frames, gateway_pinned, "
    columns += ", ".join(GENERATED_COLUMNS)
    with server.connect_as_superuser(hub.address.database) as admin, admin.cursor() as cursor:
        admin.execute("SET session_replication_role = replica")  # disables triggers
        indexes = admin.execute(
            "SELECT indexname, indexdef FROM pg_indexes WHERE indexname ~ '^events_.*_idx'"
        ).fetchall()
        for name, _ in indexes:
            admin.execute(f"DROP INDEX {name}")
        with cursor.copy(f"COPY events ({columns}) FROM STDIN") as copy:
            for row in generate_event_rows(now):
                site = rng.choice(SITES)
                gateway = gateways[site]
                keys = gateway.get_hub_event_id(row["id"]), gateway.role, row["id"], site
                camera = rng.choice(cameras_by_site[site])
                copy.write_row((*keys, camera, 0, False, *map(row.get, GENERATED_COLUMNS)))
        for _, definition in indexes:
            admin.execute(definition)
        for site, gateway in gateways.items():
            add_coverage(gateway.database, cameras_by_site[site], now)
            gateway.replicate()
        admin.execute("VACUUM ANALYZE")


def add_coverage(database, cameras, now):
    with database.begin_transaction() as connection:
        history.register_cameras(connection, cameras)
        for camera, half_day_index in itertools.product(cameras, range(2 * DAY_COUNT)):
            booted_at = now - HALF_DAY_S * (half_day_index + 1)
            for state, started_s, ended_s in ("offline", 0, 30), ("watching", 30, HALF_DAY_S):
                span = CoverageRecord(camera, state, None, started_s, ended_s)
                history.save_coverage(connection, span, "bench", booted_at)


def read_server_cpu_s(server):
    """Includes the server's running and exited child processes."""
    fields = Path(f"/proc/{server.process.pid}/stat").read_text().split()
    total_s = sum(map(int, fields[13:17])) / os.sysconf("SC_CLK_TCK")
    for pid in list_child_pids(server.process.pid):
        with suppress(OSError):
            total_s += read_cpu_time_s(pid)
    return total_s


def time_pages(server, hub, data_directory):
    with start_web_server(data_directory, hub=hub) as web_server:
        client = web_server.create_client("viewer")

        def time_request(path):
            return measure_median_s(
                lambda: client.get(path).raise_for_status(),
                lambda: time.process_time() + read_server_cpu_s(server),
                REPEAT_COUNT,
            )

        time_request("/api/events")
        filters = itertools.product(
            ATTRIBUTE_FILTERS + SITE_FILTERS, PERIOD_FILTERS, SCORE_FILTERS, ["", "order=rarest"]
        )
        timings = {}
        for parts in itertools.islice(filters, 0, None, FILTER_STEP):
            hub.execute_sql("UPDATE gateways SET seen_at = hub_time()")
            path = "/api/events?" + "&".join(filter(None, parts))
            timings[path] = time_request(path)
        for index, clock_name in enumerate(("wall", "CPU")):
            ranking = sorted((times_s[index], path) for path, times_s in timings.items())
            median_s = statistics.median(time_s for time_s, _ in ranking)
            print(f"API first page, {len(ranking)} filters, {clock_name}: median {median_s:.3f} s")
            for time_s, path in ranking[:-4:-1]:
                print(f"  slowest: {time_s:.3f} s  {path}")
        for path in ("/api/events", "/", "/timeline", "/timeline?since=7d", "/cameras"):
            wall_s, cpu_s = time_request(path)
            print(f"Serving {path}: {wall_s:.3f} s, {cpu_s:.3f} s of CPU")


def add_events(database, rng):
    for _ in range(EVENTS_PER_GATEWAY):
        event = EventRecord("Camera 0", "anomaly", "fast", "faster", 0, 4, score=1.5, ongoing=False)
        frames = [
            FrameRecord(number, number / 5, 1.5, 0.3, 0.1, REGION, rng.randbytes(JPEG_BYTES))
            for number in range(FRAMES_PER_EVENT)
        ]
        with database.begin_transaction() as connection:
            save_event(connection, event, frames, time.time(), {"site": "bench"})


def replicate_gateway(role, url, data_directory, repeat_count):
    """Returns this process's CPU time."""
    start_cpu_s = time.process_time()
    with Database(data_directory) as database:
        for _ in range(repeat_count):
            Gateway(role, url, database).replicate()
    return time.process_time() - start_cpu_s


def time_ingestion(server, hub, gateways):
    """All gateways replicate concurrently, over TLS, with every commit synced."""
    for gateway in gateways.values():
        add_events(gateway.database, random.Random(3))
    if not IS_SMOKE:
        os.sync()
    size_query = "SELECT pg_database_size(current_database())"
    tls_query = f"?sslrootcert={server.data_directory / 'server.crt'}"
    with multiprocessing.get_context("forkserver").Pool(len(gateways)) as pool:

        def replicate_all(repeat_count):
            jobs = [
                (gateway.role, gateway.url + tls_query, gateway.database.directory, repeat_count)
                for gateway in gateways.values()
            ]
            start_s, start_cpu_s = time.perf_counter(), read_server_cpu_s(server)
            gateway_cpu_s = sum(pool.starmap(replicate_gateway, jobs, 1))
            hub_cpu_s = read_server_cpu_s(server) - start_cpu_s
            return time.perf_counter() - start_s, hub_cpu_s, gateway_cpu_s

        def print_costs(title, count, wall_s, hub_cpu_s, gateway_cpu_s):
            print(f"{title}: {count / wall_s:.0f} a second")
            print(f"  Each: {1000 * hub_cpu_s / count:.1f} ms of the hub's CPU, ", end="")
            print(f"{1000 * gateway_cpu_s / count:.1f} ms of a gateway's")

        replicate_all(0)  # starts the processes
        [(initial_bytes,)] = hub.execute_sql(size_query)
        event_count = len(gateways) * EVENTS_PER_GATEWAY
        title = f"Ingesting {event_count} events of {FRAMES_PER_EVENT} x {JPEG_BYTES} bytes"
        print_costs(title, event_count, *replicate_all(1))
        assert hub.execute_sql("SELECT count(*) FROM frames") == [(event_count * FRAMES_PER_EVENT,)]
        [(final_bytes,)] = hub.execute_sql(size_query)
        print(f"  {(final_bytes - initial_bytes) / event_count / 1000:.0f} kB stored per event")
        report_count = REPORTS_PER_GATEWAY * len(gateways)
        title = "Reports, each on a new connection"
        print_costs(title, report_count, *replicate_all(REPORTS_PER_GATEWAY))


def main():
    server_settings = {} if IS_SMOKE else {"fsync": "on", "shared_buffers": "512MB"}
    with tempfile.TemporaryDirectory() as directory, start_cluster(**server_settings) as server:
        server.run_command(*CERTIFICATE_COMMAND.split())
        with server.connect_as_superuser() as admin:
            admin.execute("ALTER SYSTEM SET ssl = on")
            admin.execute("SELECT pg_reload_conf()")
        with server.create_hub() as hub:
            gateways = {
                site: hub.enrol(site, Database(Path(directory, site), create=True))
                for site in SITES
            }
            populate_hub(server, hub, gateways)
            print(f"{EVENT_COUNT} events from {len(SITES)} sites")
            time_pages(server, hub, Path(directory, "logins"))
            time_ingestion(server, hub, gateways)
    print(f"Load average: {os.getloadavg()[1]:.1f}")


if __name__ == "__main__":
    main()
