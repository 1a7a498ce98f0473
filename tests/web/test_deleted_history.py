"""The pages, the REST API and the command line report what retention has deleted."""

import time

from shiftwatch.config.schema import RetentionConfig
from shiftwatch.store import deletions
from shiftwatch.store.retention import RetentionManager
from support.command import run_shiftwatch
from support.store_fixtures import add_event, add_outage


def test_event_with_deleted_media_says_so(server):
    event_id = add_event(server.database, clip=bytes(3_000_000))
    limits = RetentionConfig().model_copy(update={"quota": 2_000_000})
    RetentionManager(server.database).enforce_size_limits(limits)
    client = server.create_client("viewer")
    assert client.get(f"/api/events/{event_id}").json()["media_deleted_at"]
    assert "Retention deleted its pictures" in client.get(f"/events/{event_id}").text
    events_page = client.get("/").text
    assert "Pictures deleted" in events_page
    assert "not watched" not in events_page
    result = run_shiftwatch("events", "show", event_id, "--data", server.database.directory)
    assert "deleted by retention" in result.stdout


def test_query_over_deleted_period_says_so(server):
    add_outage(server.database)
    now = time.time()
    with server.database.begin_transaction() as connection:
        deletions.record_deletions(connection, "age", [("Porch", now - 1500, now - 1200)])
    client = server.create_client("viewer")
    events_page = client.get("/?since=30m").text
    assert "No stored events" in events_page
    assert "retention deleted" in events_page
    assert "History missing from " in client.get("/timeline?since=30m").text
    assert "deleted" not in client.get("/?since=10m").text
    result = run_shiftwatch("events", "list", "--since", "30m", "--data", server.database.directory)
    assert "deleted or lost" in result.stdout
