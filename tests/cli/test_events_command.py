import csv
import json
import subprocess
import time

import pytest

from shiftwatch.store.database import Database
from support.command import SHIFTWATCH, list_events, run_expecting_error, run_shiftwatch
from support.store_fixtures import add_event, add_outage


@pytest.fixture
def database(tmp_path):
    with Database(tmp_path, create=True) as database:
        yield database


def test_label_filter_and_order_options(database):
    data = database.directory
    old, high, _ = (
        add_event(database, at=at, score=score) for at, score in ((1, 2), (2, 3), (3, 1))
    )
    run_shiftwatch("events", "label", old[:8], "false", "--class", "cat", "--pin", "--data", data)
    [event] = list_events(data, "--verdict", "false", "--pinned")
    assert (event["id"], event["verdict_label"]) == (old, "cat")
    assert [event["id"] for event in list_events(data, "--order", "rarest", "--limit", "2")] == [
        high,
        old,
    ]
    assert "not before" in run_expecting_error("events", "list", "--since", "1h", "--until", "2h")


def test_csv_escapes_formulas_and_gaps_are_logged(database):
    add_outage(database)
    add_event(database, "=1+1")
    result = run_shiftwatch("events", "list", "--format", "csv", "--data", database.directory)
    assert [row["camera"] for row in csv.DictReader(result.stdout.splitlines())] == ["'=1+1"]
    assert "Porch was not watched for 10 min" in result.stderr


@pytest.mark.parametrize("output_format", ["table", "json", "csv"])
def test_follow_prints_past_events_then_new_events(database, output_format):
    older, newer = add_event(database, at=1000), add_event(database, at=2000)
    options = [
        "--follow",
        "--camera",
        "Porch",
        "--format",
        output_format,
        "--data",
        database.directory,
    ]
    with subprocess.Popen(
        [*SHIFTWATCH, "events", "list", *options], stdout=subprocess.PIPE, text=True
    ) as process:
        try:
            lines = [process.stdout.readline() for _ in range(2 + (output_format != "json"))][-2:]
            add_event(database, "Elsewhere")
            new_id = add_event(database, at=time.time(), ongoing=True)
            lines.append(process.stdout.readline())
        finally:
            process.kill()
    id_prefixes = [
        (json.loads(line)["id"] if output_format == "json" else line)[:8] for line in lines
    ]
    assert id_prefixes == [older[:8], newer[:8], new_id[:8]]
