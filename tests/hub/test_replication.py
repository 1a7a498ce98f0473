"""Replication through outages, restores and changed reviews."""

import multiprocessing
import os
import random
import shutil
import time
from collections import Counter

import pytest
from sqlalchemy import select

from shiftwatch.config.schema import RetentionConfig
from shiftwatch.core.records import EventRecord, FrameRecord, generate_id
from shiftwatch.hub import retention
from shiftwatch.store import backup, changes, history, schema
from shiftwatch.store.database import Database
from shiftwatch.store.event_writes import save_event
from shiftwatch.store.feed import EventFeed
from shiftwatch.store.gaps import query_gaps
from shiftwatch.store.retention import RetentionManager
from shiftwatch.store.reviews import review_event
from shiftwatch.store.search import EventFilter
from support import fleet
from support.command import wait_until
from support.postgres import OwnedHub, start_cluster
from support.store_fixtures import REGION, add_event, add_outage

IS_FULL_TRIAL = bool(os.environ.get("SHIFTWATCH_FULL_TRIALS"))


@pytest.fixture
def hub(postgres):
    with postgres.create_hub() as hub:
        yield hub


@pytest.fixture
def gateway(hub, tmp_path):
    with Database(tmp_path / "gateway", create=True) as database:
        yield hub.enrol("Depot", database)


def read_stored_events(store):
    with store.open_connection() as connection:
        return [item for items in fleet.read_events_by_site(connection).values() for item in items]


def apply_review(store, event_id, **columns):
    with store.begin_transaction() as connection:
        review_event(connection, event_id, columns)


def test_existing_rows_are_replicated_in_batches_without_duplicates(hub, gateway, monkeypatch):
    monkeypatch.setattr(changes, "MAX_BATCH_ROWS", 4)
    monkeypatch.setattr(changes, "MAX_BATCH_FRAMES", 5)
    for number in range(11):
        add_event(
            gateway.database, at=1000 + number, frames=number % 4, clip=b"clip" * (number % 2)
        )
        add_outage(gateway.database)
    gateway.replicate()
    hub.execute_sql("UPDATE gateways SET marks = DEFAULT")
    gateway.replicate()
    assert read_stored_events(hub) == read_stored_events(gateway.database)
    assert hub.execute_sql("SELECT site, count(*) FROM coverage GROUP BY 1") == [("Depot", 33)]


def test_each_frame_is_sent_once(hub, gateway, monkeypatch):
    sent_numbers = []

    def record_sent_frames(*arguments):
        rows = changes.read_missing_frames(*arguments)
        sent_numbers.extend(frame["number"] for frame in rows)
        return rows

    monkeypatch.setattr("shiftwatch.hub.replication.read_missing_frames", record_sent_frames)
    event = add_event(gateway.database, frames=3)
    gateway.replicate()
    apply_review(gateway.database, event, verdict="real")
    gateway.replicate()
    assert sent_numbers == [0, 1, 2]


def test_hub_review_overrides_gateway_review(hub, gateway):
    event = add_event(gateway.database)

    def review_and_replicate(store, **columns):
        apply_review(store, gateway.get_hub_event_id(event) if store is hub else event, **columns)
        gateway.replicate()
        return hub.execute_sql(
            "SELECT verdict, verdict_label, pinned, gateway_verdict FROM events"
        )[0]

    local = gateway.database
    gateway.replicate()
    assert review_and_replicate(local, verdict="real", verdict_label="fight") == (
        "real",
        "fight",
        False,
        "real",
    )
    assert review_and_replicate(local, verdict=None, verdict_label=None, pinned=True) == (
        None,
        None,
        True,
        None,
    )
    assert review_and_replicate(hub, verdict="false", pinned=True) == ("false", None, True, None)
    assert review_and_replicate(local, verdict="real", pinned=False) == (
        "false",
        None,
        True,
        "real",
    )
    assert review_and_replicate(hub, verdict=None, pinned=False) == (None, None, False, "real")
    assert review_and_replicate(local, pinned=True) == (None, None, True, "real")
    assert review_and_replicate(local, verdict="false") == ("false", None, True, "false")


def test_hub_and_gateway_retention_are_independent(hub, gateway):
    old, pinned, recent = (add_event(gateway.database, at=at) for at in (1000, 2000, 3000))
    add_outage(gateway.database)
    gateway.replicate()
    apply_review(hub, gateway.get_hub_event_id(pinned), pinned=True)
    assert retention.expire_events(hub) == 0  # though the gateway's clock says 1970
    assert retention.update_retention_days(hub, 10) == retention.update_retention_days(hub) == 10
    backdate_clause = "SET received_at = received_at - 11 * 86400 WHERE source_id <> :id"
    for table in ("events", "coverage"):
        hub.execute_sql(f"UPDATE {table} {backdate_clause}", id=recent)
    assert retention.expire_events(hub) == 1
    assert hub.execute_sql("SELECT count(*) FROM coverage") == [(0,)]
    apply_review(gateway.database, old, verdict="real")
    with gateway.database.begin_transaction() as connection:
        connection.execute(schema.events.delete().filter_by(id=recent))
    gateway.replicate()
    assert [event.id for event, _ in read_stored_events(hub)] == [recent, pinned]
    assert hub.execute_sql("SELECT count(*) FROM frames") == [(4,)]
    with hub.open_connection() as connection:
        [gap] = query_gaps(connection, EventFilter(since=1001, until=1003), is_running=False)
    assert (gap.site, gap.camera, gap.state) == ("Depot", "Porch", "deleted")


def test_restored_gateway_keeps_later_reviews_on_the_hub(hub, gateway, tmp_path):
    def replicate_reviews():
        gateway.replicate()
        return hub.execute_sql("SELECT verdict, pinned FROM events ORDER BY started_at")

    first_id = add_event(gateway.database, at=1000)
    second_id = add_event(gateway.database, at=2000, verdict="false", pinned=True)
    backup.create_backup(gateway.database.directory, tmp_path / "backup")
    apply_review(gateway.database, first_id, verdict="real", pinned=True)
    apply_review(gateway.database, second_id, verdict="real", pinned=False)
    assert replicate_reviews() == [("real", True), ("real", False)]

    backup.restore_backup(tmp_path / "backup", gateway.database.directory)
    assert replicate_reviews() == [("real", True), ("real", False)]
    apply_review(gateway.database, first_id, pinned=False)
    apply_review(gateway.database, second_id, verdict=None)
    assert replicate_reviews() == [("real", False), (None, False)]


def test_media_deleted_on_the_gateway_stays_on_the_hub(hub, gateway):
    add_event(gateway.database, clip=bytes(2_000_000))
    gateway.replicate()
    assert RetentionManager(gateway.database).enforce_size_limits(RetentionConfig(quota="1 MB"))
    gateway.replicate()
    [(event, frames)] = read_stored_events(hub)
    assert (event.frames, len(frames), event.clip) == (2, 2, None)


def test_clock_correction_is_replicated(hub, gateway):
    event = EventRecord("Gate", "anomaly", "fast", "faster", 50, 52)
    origin = {"site": "", "boot_id": "boot", "boot_s": 50}
    for number, booted_at in enumerate((0, 1.7e9)):
        with gateway.database.begin_transaction() as connection:
            history.correct_timestamps(connection, "boot", booted_at)
            frame = FrameRecord(number, 50 + number, 1, 1, 1, REGION, b"picture")
            save_event(connection, event, [frame], booted_at, origin)
        gateway.replicate()
    assert hub.execute_sql("SELECT started_at FROM events") == [(1.7e9 + 50,)]
    assert hub.execute_sql("SELECT taken_at - 1.7e9 FROM frames ORDER BY number") == [(50,), (51,)]


@pytest.mark.parametrize("method", ["restored", "copied back", "recreated"])
def test_replaced_gateway_database_loses_no_hub_data(hub, gateway, tmp_path, method):
    directory = gateway.database.directory
    first = add_event(gateway.database, at=1000, ongoing=True, frames=0)
    backup.create_backup(directory, tmp_path / "backup")
    add_event(gateway.database, id=first, at=1000, length_s=9, frames=3)
    second = add_event(gateway.database, at=2000, ongoing=True)
    gateway.replicate()
    gateway.database.close()
    if method == "restored":
        backup.restore_backup(tmp_path / "backup", directory)
    else:
        shutil.rmtree(directory)
        if method == "copied back":
            shutil.copytree(tmp_path / "backup", directory)
    with Database(directory, create=True) as gateway.database:
        third = add_event(gateway.database, at=3000)
        gateway.replicate()
    rows = [
        (e.id, e.ended_at, e.ongoing, e.frames, len(frames))
        for e, frames in read_stored_events(hub)
    ]
    assert rows == [(third, 3004, 0, 2, 2), (second, 2004, 0, 2, 2), (first, 1009, 0, 3, 3)]


def test_older_file_with_lower_revision_is_replicated_again(hub, gateway):
    gateway.replicate()
    [(marks,)] = hub.execute_sql("SELECT marks FROM gateways")
    hub.execute_sql(
        "UPDATE gateways SET marks = jsonb_build_object(CAST(:id AS text), 2e15::bigint)",
        id=min(marks),
    )
    add_event(gateway.database)
    gateway.replicate()
    assert len(read_stored_events(hub)) == 1


def test_restored_hub_is_refilled(postgres, hub, gateway):
    add_event(gateway.database, at=1000)
    gateway.replicate()
    hub.close()
    name = hub.address.database
    with postgres.connect_as_superuser() as admin:
        admin.execute(f"CREATE DATABASE {name}_old TEMPLATE {name} OWNER keeper")
        add_event(gateway.database, at=2000)
        gateway.replicate()
        admin.execute(f"DROP DATABASE {name} WITH (FORCE)")
        admin.execute(f"ALTER DATABASE {name}_old RENAME TO {name}")
    assert len(read_stored_events(hub)) == 1
    gateway.replicate()
    assert read_stored_events(hub) == read_stored_events(gateway.database)


def test_rejected_row_does_not_block_others(hub, gateway, caplog):
    add_event(gateway.database, at=1000, reason="nul \0 and \x1b[2J")
    invalid_id = add_event(gateway.database, at=2000, score=float("inf"))
    add_event(gateway.database, at=3000, camera="'; DROP TABLE events; -- %s é")
    gateway.replicate()
    assert hub.execute_sql("SELECT camera, reason FROM events ORDER BY started_at") == [
        ("Porch", "nul   and  [2J"),
        ("'; DROP TABLE events; -- %s é", "faster than usual"),
    ]
    assert f"the hub rejected row {invalid_id}" in caplog.text


def test_feed_reports_events_that_commit_late(hub, gateway, tmp_path):
    with Database(tmp_path / "other", create=True) as database, hub.open_connection() as connection:
        other, late_id = hub.enrol("Quay", database), generate_id()
        feed = EventFeed(connection, EventFilter())
        with gateway.connect() as slow, slow.transaction():
            slow.execute(
                "INSERT INTO events (source_id, camera, kind, label, reason, score, started_at, "
                "ended_at, ongoing, frames, gateway_pinned) "
                "VALUES (%s, '', 'tamper', '', '', 1, 1, 1, true, 0, false)",
                [late_id],
            )
            early_id = add_event(database, ongoing=True)
            other.replicate()
            feed_changes = feed.poll_changes(connection)
        feed_changes += feed.poll_changes(connection)
    assert [change.event.id[:36] for change in feed_changes] == [late_id, early_id]


@pytest.mark.slow
def test_twenty_gateways_lose_and_duplicate_nothing(tmp_path):
    """Connections are dropped continually, and gateways and the hub are killed at random."""
    rng, round_count = random.Random(1), 6 if IS_FULL_TRIAL else 2
    context = multiprocessing.get_context("forkserver")
    context.set_forkserver_preload(["support.fleet"])
    with (
        start_cluster() as server,
        OwnedHub(server.build_url(), initialize=True) as hub,
        fleet.start_faulty_proxy(server.port, seed=1) as proxy,
    ):
        gateways_by_site, processes, kill_counts = {}, {}, Counter()
        for site in map(str, range(20)):
            gateways_by_site[site] = hub.enrol(site, Database(tmp_path / site, create=True))
            add_event(
                gateways_by_site[site].database, id="0" * 36, at=1000
            )  # the same id everywhere

        def restart_gateway(site, event_count):
            if site in processes:
                assert processes[site].is_alive()
                processes[site].kill()
                processes[site].join()
                kill_counts["gateway"] += 1
            url = gateways_by_site[site].url.replace(
                f":{server.port}/", f":{proxy.server_address[1]}/"
            )
            arguments = (tmp_path / site, url, rng.random(), event_count)
            processes[site] = context.Process(target=fleet.run_gateway, args=arguments)
            processes[site].start()

        def is_replicated(site):
            with gateways_by_site[site].database.open_connection() as connection:
                source, revision = changes.get_latest_revision(connection)
                if connection.scalar(select(schema.events.c.id).filter_by(ongoing=True)):
                    return False
            [(marks,)] = hub.execute_sql("SELECT marks FROM gateways WHERE site = :site", site=site)
            return marks == {source: revision}

        try:
            for event_count in range(4, 4 + 3 * round_count, 3):
                for site in rng.sample(list(gateways_by_site), len(gateways_by_site)) + rng.sample(
                    list(gateways_by_site), 8
                ):
                    restart_gateway(site, event_count)
                    time.sleep(rng.uniform(0, 0.25))
                    if rng.random() < 0.06:
                        server.kill()
                        server.start()
                        kill_counts["hub"] += 1
            wait_until(lambda: len(proxy.dropped_connections) >= 20, 120)
            wait_until(
                lambda: (
                    min(fleet.count_events(b.database) for b in gateways_by_site.values())
                    >= event_count
                ),
                120,
            )
            proxy.is_faulty = False
            for site in gateways_by_site:
                restart_gateway(site, 0)
            for site in gateways_by_site:
                wait_until(lambda site=site: is_replicated(site), 120)
        finally:
            for process in processes.values():
                process.kill()
        with hub.open_connection() as connection:
            hub_events = fleet.read_events_by_site(connection)
        for site, gateway in gateways_by_site.items():
            assert hub_events[site] == read_stored_events(gateway.database)
            with gateway.database.open_connection() as connection:
                spans = connection.exec_driver_sql("SELECT id, started_at, ended_at FROM coverage")
                spans = {span_id: pytest.approx(times, abs=1e-3) for span_id, *times in spans}
            copied = "SELECT source_id, started_at, ended_at FROM coverage WHERE site = :site"
            assert {
                span_id: times for span_id, *times in hub.execute_sql(copied, site=site)
            } == spans
            gateway.database.close()
        totals = hub.execute_sql(
            "SELECT (SELECT count(*) FROM events), (SELECT count(*) FROM frames)"
        )[0]
        print(f"{len(proxy.dropped_connections)} drops, {kill_counts}, {totals} events and frames")
        assert kill_counts["hub"] > 1
