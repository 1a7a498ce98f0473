"""Times filters, reviews and exports through the command line, Python, REST and the page.

The database has 100 events, and then 100,000. They have objects, 32 zones, rules and
descriptors. One camera has 500 reviewed examples, of which one suppresses 2% of all events.
"""

import itertools
import json
import math
import random
import statistics
import time
import uuid
from functools import partial
from pathlib import Path
from tempfile import TemporaryDirectory

from shiftwatch.api import Events
from shiftwatch.core.descriptor import Descriptor
from shiftwatch.store import schema
from shiftwatch.store.database import Database
from support.benchmark import create_parser
from support.command import run_shiftwatch
from support.web import start_web_server

ZONES = [f"zone {index}" for index in range(32)]
FILTERS = (
    ("object", "person"),
    ("object", "animal"),
    ("zone", "zone 7"),
    ("zone", "nowhere"),
    ("rule", "rule zone 7"),
    ("rule", "none"),
)


def format_event_id(index):
    return str(uuid.uuid5(uuid.NAMESPACE_OID, str(index)))


def create_descriptor(rng):
    appearance = [rng.gauss() for _ in range(64)]
    norm = math.hypot(*appearance)
    motion = 0.2, 0.2, 0.6, 0.6, -3, -2, rng.random(), 1, 0, 0
    return Descriptor(*motion, tuple(value / norm for value in appearance)).pack_values()


def generate_event_rows(event_count):
    rng, now = random.Random(1), time.time()
    descriptors = [create_descriptor(rng) for _ in range(1000)]
    points = [[index / 4, 0.2, 0.2, 0.3, 0.5] for index in range(20)]
    for index in range(event_count):
        is_example = index < min(500, event_count // 10)
        is_suppressed = not is_example and index % 50 == 0
        is_rule = not (is_example or is_suppressed) and rng.random() < 0.6
        zones, name = rng.sample(ZONES, 2), rng.choice(["person", "vehicle"])
        started_at = now - 25 * 86_400 * (1 - index / event_count)
        yield {
            "id": format_event_id(index),
            "site": "bench",
            "camera": f"Camera {0 if is_example or is_suppressed else rng.randrange(16)}",
            "kind": "rule" if is_rule else "anomaly",
            "label": "intrusion" if is_rule else "fast",
            "reason": "a person",
            "score": 1 + rng.random(),
            "started_at": started_at,
            "ended_at": started_at + 5,
            "ongoing": False,
            "frames": 0,
            "verdict": "false" if is_example else None,
            "running_s": 0,
            "arrival": index,
            "objects": name,
            "zones": json.dumps(zones),
            "rule": f"rule {zones[0]}" if is_rule else None,
            "embedding": descriptors[0 if is_suppressed else index % len(descriptors)],
            "tracks": json.dumps([{"id": 1, "class": name, "points": points}]),
            "suppressed": is_suppressed,
            "suppressed_by": format_event_id(0) if is_suppressed else None,
        }


def measure_s(function, repeat_count=3):
    def measure_once():
        started_s = time.perf_counter()
        function()
        return time.perf_counter() - started_s

    return statistics.median(measure_once() for _ in range(repeat_count))


def time_operations(data_directory, event_count):
    with Database(data_directory, create=True) as database:
        for rows in itertools.batched(generate_event_rows(event_count), 10_000, strict=False):
            with database.begin_transaction() as connection:
                connection.execute(schema.events.insert(), rows)
    with start_web_server(data_directory) as server, Events(data_directory) as events:
        client, event = server.log_in_user(), events.get(format_event_id(event_count - 1))

        def run_command(*arguments):
            run_shiftwatch(*arguments, "--data", data_directory)

        def send_request(path, body=None, **query):
            method = "PATCH" if body else "GET"
            client.request(method, path, params=query, json=body).raise_for_status()

        def report_times(title, repeat_count=3, **functions):
            times = (f"{k} {measure_s(f, repeat_count):.3f} s" for k, f in functions.items())
            print(f"RESULT {event_count} events, {title}: {', '.join(times)}", flush=True)

        for name, value in FILTERS:
            query = {name: value}
            report_times(
                f"{name}={value}",
                command=partial(run_command, "events", "list", f"--{name}", value, "--limit", "50"),
                python=lambda query=query: list(events.find(50, **query)),
                rest=partial(send_request, "/api/events", **query),
                page=partial(send_request, "/", **query),
                timeline=partial(send_request, "/timeline", since="7d", **query),
            )
        report_times(
            "suppressed",
            rest=partial(send_request, "/api/events", suppressed=True),
            page=partial(send_request, "/", suppressed=True),
        )
        report_times(
            "similar",
            command=partial(run_command, "events", "similar", event.id),
            python=partial(events.find_similar, event),
            rest=partial(send_request, f"/api/events/{event.id}/similar"),
            page=partial(send_request, f"/events/{event.id}/similar"),
        )
        report_times(
            "one review",
            command=partial(run_command, "events", "label", event.id, "real"),
            python=partial(events.label, event, "real"),
            rest=partial(send_request, f"/api/events/{event.id}", {"verdict": "real"}),
        )
        ids = list(map(format_event_id, range(event_count // 2, event_count)))[:1000]
        review = partial(send_request, "/api/events", {"ids": ids, "review": {"verdict": "real"}})
        report_times(f"{len(ids)} reviews", rest=review)
        withdrawal = partial(send_request, f"/api/events/{format_event_id(0)}", {"verdict": "real"})
        report_times("withdrawing the example", 1, rest=withdrawal)
        archive_path = data_directory / "evidence.zip"
        export_options = ("--rule", "rule zone 7", "--since", "7d", "--out", archive_path)
        if event_count > 1000:
            report_times(
                "a week of one rule as evidence",
                1,
                command=partial(run_command, "events", "export", *export_options),
                verify=partial(run_command, "verify", archive_path),
            )


def main():
    is_smoke = create_parser(__doc__, needs_footage=False).parse_args().smoke
    for event_count in (100,) if is_smoke else (100, 100_000):
        with TemporaryDirectory() as temporary_directory:
            time_operations(Path(temporary_directory, "data"), event_count)


if __name__ == "__main__":
    main()
