"""Commands and pages that read a hub, and a live daemon that replicates to one."""

import io
import json
import os
import signal
import subprocess
import sys
import zipfile
from pathlib import Path

import pytest
import yaml

from shiftwatch.api import Events
from shiftwatch.store.database import Database
from support.camera import FakeCamera
from support.command import (
    list_events,
    run_expecting_error,
    run_shiftwatch,
    start_daemon,
    wait_until,
)
from support.postgres import OWNER_PASSWORD, OwnedHub
from support.store_fixtures import MARKUP, add_event, add_outage, render_jpeg
from support.web import list_child_pids, start_web_server

SHARED_ID = "0ef8b62c-0000-4000-8000-000000000000"


@pytest.fixture
def sites(postgres, tmp_path):
    """Two sites with the same camera name and the same event id. The second has gone silent."""
    with postgres.create_hub() as hub:
        site_gateways = []
        for number, site in enumerate(("Depot", MARKUP)):
            with Database(tmp_path / str(number), create=True) as database:
                site_gateways.append(hub.enrol(site, database))
                add_event(database, id=SHARED_ID, at=1000, frames=1 + number, clip=b"clip")
                add_outage(database)
                site_gateways[-1].replicate(
                    page="https://depot.example.org:8470" if not number else None
                )
        hub.enrol("Quay")
        hub.execute_sql(
            "UPDATE gateways SET seen_at = seen_at - 7200 WHERE site = :site", site=MARKUP
        )
        hub.execute_sql(
            "DELETE FROM coverage WHERE site = :site AND ended_at > hub_time()", site=MARKUP
        )
        yield hub, *site_gateways


def test_commands_query_every_site(sites, tmp_path):
    hub, depot, _ = sites

    def run_on_hub(*arguments):
        return run_shiftwatch(*arguments, "--database", hub.url)

    listing = run_on_hub("events", "list")
    assert all(item in listing.stdout for item in ("SITE", "Depot", MARKUP))
    assert "Porch at Depot was not watched for 10 min" in listing.stderr
    assert "its gateway has gone silent" in listing.stderr
    listing = run_on_hub("events", "list", "--site", "Depot", "--site", "Dpeot", "--format", "json")
    [event] = json.loads(listing.stdout)
    assert "Dpeot was never watched" in listing.stderr
    assert (event["id"], event["site"]) == (depot.get_hub_event_id(SHARED_ID), "Depot")
    assert event["id"] in run_expecting_error("events", "show", SHARED_ID, "--database", hub.url)
    run_on_hub("events", "label", event["id"], "real")
    assert "on the gateway at Depot" in run_on_hub("events", "show", event["id"]).stdout
    with Events(hub.url) as events:
        assert events.get(event["id"]).verdict == "real"
    assert "silent for 2 h" in run_on_hub("status").stdout
    status = json.loads(run_on_hub("status", "--format", "json").stdout)
    states = {"Depot": "reporting", MARKUP: "silent", "Quay": "unheard"}
    assert {item["name"]: item["state"] for item in status["sites"]} == states
    assert {item["state"] for item in status["cameras"]} == {"watching", "silent"}
    assert "only a hub" in run_expecting_error(
        "events", "list", "--site", "x", "--data", tmp_path / "0"
    )


def test_pages_show_every_site(sites, tmp_path):
    hub, depot, other = sites
    with start_web_server(tmp_path / "logins", hub=hub) as site:
        browser, hub_event_id = site.log_in_user(), depot.get_hub_event_id(SHARED_ID)

        def get_page(path, **query):
            reply = browser.get(path, params=query).raise_for_status()
            assert "<img src=x" not in reply.text
            return reply.text

        assert get_page("/").count('class="card"') == 2
        assert "has been silent for 2 h" in get_page("/")
        assert get_page("/", site="Depot").count('class="card"') == 1
        assert get_page("/timeline").count('role="img"') == 3
        assert "Porch: 1 events" in get_page("/timeline", site="Depot")
        assert all(
            item in get_page("/cameras") for item in ("Silent for 2 h", "Not heard from yet")
        )
        assert f"https://depot.example.org:8470/events/{SHARED_ID}" in get_page(
            f"/events/{hub_event_id}"
        )
        assert f"clips/{SHARED_ID}.mp4" in get_page(f"/events/{other.get_hub_event_id(SHARED_ID)}")
        assert 'gateway_state{site="Quay",state="unheard"} 1' in browser.get("/metrics").text
        assert browser.get(f"/api/events/{hub_event_id}/frames/0.jpg").content == render_jpeg(0)
        assert browser.get(f"/api/events/{hub_event_id}/frames/1.jpg").status_code == 404
        assert browser.get("/api/events/%00").status_code == 404
        browser.patch(f"/api/events/{hub_event_id}", json={"verdict": "false"}).raise_for_status()
        reviewed = browser.get("/api/events", params={"verdict": "false"}).json()
        assert [item["id"] for item in reviewed["events"]] == [hub_event_id]
        assert {item["site"] for item in reviewed["unwatched"]} == {"Depot", MARKUP, "Quay"}
        quay_gaps = browser.get("/api/gaps", params={"site": "Quay", "camera": "Porch"}).json()
        assert [item["state"] for item in quay_gaps] == ["unheard", "unknown"]

        # A gateway names its clip, and must not thereby name a file of the hub's.
        hub.execute_sql("UPDATE events SET clip = :path", path=str(site.database.path))
        reply = browser.get(f"/api/events/{hub_event_id}/clip.mp4")
        assert (reply.status_code, "on the gateway at Depot" in reply.text) == (404, True)
        names = zipfile.ZipFile(io.BytesIO(browser.get("/api/evidence.zip").content)).namelist()
        assert len(set(names)) == 3 + 2 + 4
        assert not [item for item in names if item.endswith(".mp4")]


def test_errors_name_a_remedy_and_hide_the_password(postgres):
    url = postgres.build_url()
    assert "hub init" in run_expecting_error("status", "--database", url)
    message = run_expecting_error("status", "--database", url.replace(OWNER_PASSWORD, "hunter2x"))
    assert "Check the password" in message
    assert "hunter2x" not in message
    assert "7 days" in run_shiftwatch("hub", "init", "--days", 7, "--database", url).stdout
    assert "7 days" in run_shiftwatch("hub", "init", "--database", url).stdout
    assert "no site is named" in run_expecting_error("hub", "revoke", "Quay", "--database", url)
    assert "--host" in run_expecting_error(
        "hub", "enrol", "Quay", "--host", "http://x", "--database", url
    )
    with OwnedHub(url) as hub:
        for version, remedy in ("hub9999", "newer Shiftwatch"), ("hub0000", "out of date"):
            hub.execute_sql("UPDATE alembic_version SET version_num = :version", version=version)
            assert remedy in run_expecting_error("status", "--database", url)
        hub.execute_sql("DROP TABLE alembic_version")
    assert "another program's tables" in run_expecting_error("hub", "init", "--database", url)


def test_gateway_without_hub_does_not_import_psycopg():
    modules = "shiftwatch.daemon.extensions, shiftwatch.web.server, shiftwatch.api"
    code = f"import sys, {modules}; print([name for name in sys.modules if 'psycopg' in name])"
    assert subprocess.check_output([sys.executable, "-c", code], text=True) == "[]\n"


@pytest.mark.slow
def test_daemon_replicates_after_hub_is_configured(postgres, data, anomaly_recording, tmp_path):
    url, config = postgres.build_url(), tmp_path / "c.yaml"
    environment = os.environ | {"SHIFTWATCH_DATABASE": url}

    def run_on_hub(*arguments):
        return run_shiftwatch(*arguments, env=environment).stdout

    def list_replicator_pids():
        commands = {
            p: Path(f"/proc/{p}/cmdline").read_text() for p in list_child_pids(daemon.process.pid)
        }
        assert password not in "".join(commands.values())
        return [pid for pid, command in commands.items() if "shiftwatch.hub" in command]

    run_on_hub("hub", "init")
    line = run_on_hub("hub", "enrol", "Depot", "--host", f"127.0.0.1:{postgres.port}")
    password = line.split(":")[3].partition("@")[0]
    with FakeCamera(anomaly_recording) as camera, OwnedHub(url) as hub:
        config.write_text(yaml.safe_dump({"cameras": {"Square": {"url": camera.url}}}))
        with start_daemon(data, "--config", config) as daemon:
            wait_until(lambda: "(event " in daemon.log, 120)
            assert not list_replicator_pids()
            config.write_text(config.read_text() + line)
            daemon.process.send_signal(signal.SIGHUP)
            ended = "SELECT source_id, frames FROM events WHERE NOT ongoing ORDER BY started_at"
            replicated_event = wait_until(lambda: hub.execute_sql(ended), 120)[0]
            assert replicated_event in [(item["id"], item["frames"]) for item in list_events(data)]
            assert "Square" in run_on_hub("status", "--site", "Depot")
            wait_until(lambda: "Hub: up to date" in run_shiftwatch("status", "--data", data).stdout)
            assert "psycopg" not in Path(f"/proc/{daemon.process.pid}/maps").read_text()
            run_on_hub("hub", "revoke", "Depot")
            wait_until(lambda: "must be enrolled anew" in daemon.log, 120)
            [replicator_pid] = list_replicator_pids()
            daemon.stop()
            wait_until(lambda: not Path(f"/proc/{replicator_pid}/fd/0").exists())
            assert password not in daemon.log


def test_rule_events_are_found_by_zone_and_rule_on_a_gateway_and_a_hub(postgres, tmp_path):
    zones = ("Gate", f'"{MARKUP}", é')
    with postgres.create_hub() as hub, Database(tmp_path, create=True) as database:
        gateway = hub.enrol("Depot", database)
        add_event(database)
        add_event(database, kind="rule", label="intrusion", rule="night", zones=zones)
        gateway.replicate()
        for location in (tmp_path, hub.url):
            with Events(location) as events:
                for filters in ({"zone": ["path", zones[1]]}, {"rule": "night"}, {"kind": "rule"}):
                    [event] = events.find(**filters)
                    assert (event.rule, event.zones) == ("night", zones)
                for filters in ({"zone": ["gate", "Gat", ", "]}, {"rule": "day"}):
                    assert not list(events.find(**filters))
