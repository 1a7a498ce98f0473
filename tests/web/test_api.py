import csv
import io
import json
import re
import time
import zipfile

import pytest
from prometheus_client.parser import text_string_to_metric_families

from shiftwatch.core.records import MinuteRecord
from shiftwatch.scoring.baseline import SETTLED_S
from shiftwatch.store import access, history
from shiftwatch.store.database import Database
from shiftwatch.web import api_exports, pages, schemas
from support.store_fixtures import MARKUP, add_event, add_outage, render_jpeg

PUBLISHED_OPERATION_IDS = """
stream_events_api_events_stream_get export_csv_api_events_csv_get
export_evidence_api_evidence_zip_get export_one_api_events__event_id__evidence_zip_get
list_events_api_events_get list_gaps_api_gaps_get get_event_api_events__event_id__get
review_event_api_events__event_id__patch get_frame_api_events__event_id__frames__number__jpg_get
get_clip_api_events__event_id__clip_mp4_get list_cameras_api_cameras_get
get_snapshot_api_camera_snapshot_jpg_get get_sensitivity_api_camera_sensitivity_get
change_settings_api_camera_settings_patch relearn_api_camera_relearn_post health_healthz_get
metrics_metrics_get
"""
PUBLISHED_SCHEMA_NAMES = """
Event EventPage EventWithFrames Gap HTTPValidationError Level Review Scene Sensitivity StoredFrame
Unwatched ValidationError
"""


@pytest.fixture
def client(server):
    with server.create_client("admin") as client:
        yield client


@pytest.mark.parametrize("order", ["newest", "rarest"])
def test_pagination_returns_each_event_once_during_inserts(server, client, order):
    stored_ids = {
        add_event(server.database, at=1000 + index // 3, score=1 + index % 2) for index in range(11)
    }
    returned_ids, cursor = [], ""
    while cursor is not None:
        page = client.get("/api/events", params={"limit": 4, "order": order, "cursor": cursor})
        schemas.EventPage.model_validate(page.json())
        returned_ids += [event["id"] for event in page.json()["events"]]
        cursor = page.json()["next_cursor"]
        add_event(server.database, score=5)
    assert sorted(returned_ids) == sorted(stored_ids)


def test_period_queries_report_coverage_gaps(server, client):
    add_outage(server.database)
    add_event(server.database)
    [summary] = client.get("/api/events?since=90m").json()["unwatched"]
    assert (summary["unwatched_s"], summary["longest"]["state"]) == (600, "offline")
    assert client.get("/api/gaps?since=90m").json() == [summary["longest"]]
    assert "Porch was not watched for 10 min" in client.get("/?since=90m").text
    assert re.search(r"Not watched from \S.* to \S", client.get("/timeline?since=90m").text)
    for path in ("/api/events.csv", "/api/evidence.zip"):
        assert client.get(path).headers["shiftwatch-gaps"] == "1"
    assert client.get("/api/events?since=10m").json()["unwatched"] == []
    assert "not watched" not in client.get("/?since=10m").text


def test_invalid_requests_return_specific_errors(server, client):
    event = add_event(server.database)
    for query, cause in {
        "camara=Porch": "camara",
        "since=soon": "not a time",
        "since=1h&until=2h": "not before",
        "kind=fire": "anomaly",
        "limit=1001": "1000",
        "min_score=nan": "finite",
        "cursor=é": "first page",
    }.items():
        response = client.get(f"/api/events?{query}")
        assert (response.status_code, cause in response.json()["detail"]) == (400, True), (
            response.text
        )
    for body in ({}, {"verdict": "maybe"}, {"verdict_label": None}, {"pinned": None}):
        assert client.patch(f"/api/events/{event}", json=body).status_code == 400
    for path in ("zzz", f"{event}/frames/9.jpg", f"{event}/clip.mp4"):
        assert client.get(f"/api/events/{path}").status_code == 404
    assert client.patch(f"/api/events/{event}", content=bytes(500_001)).status_code == 413


def test_event_frames_clip_review_and_evidence(server, client):
    path = f"/api/events/{add_event(server.database, clip=b'0123456789')}"
    assert len(schemas.EventWithFrames(**client.get(path).json()).stored_frames) == 2
    assert client.get(f"{path}/frames/1.jpg").content == render_jpeg(1)
    partial_response = client.get(f"{path}/clip.mp4", headers={"range": "bytes=2-4"})
    assert (partial_response.status_code, partial_response.content) == (206, b"234")
    client.patch(path, json={"verdict": "real", "verdict_label": "fight"})
    event = client.patch(path, json={"pinned": True}).json()
    assert (event["verdict"], event["verdict_label"], event["pinned"]) == ("real", "fight", True)
    assert client.patch(path, json={"verdict": None}).json()["verdict_label"] is None
    archive = zipfile.ZipFile(io.BytesIO(client.get(f"{path}/evidence.zip").content))
    assert (archive.testzip(), len(archive.namelist())) == (None, 8)


def test_csv_export_has_one_header_and_releases_semaphore(server, client, monkeypatch):
    monkeypatch.setattr(api_exports, "ROWS_PER_CHUNK", 2)
    for _ in range(api_exports.MAX_CONCURRENT_DOWNLOADS + 1):
        assert client.get("/api/events.csv").text.count("\n") == 1
    for _ in range(5):
        add_event(server.database, "=cmd()", frames=0)
    rows = csv.DictReader(client.get("/api/events.csv").text.splitlines())
    assert [row["camera"] for row in rows] == ["'=cmd()"] * 5


def read_sse_message(lines):
    return dict(line.split(": ", 1) for line in iter(lines.__next__, ""))


def test_event_stream_resumes_and_closes_on_token_revocation(server, client):
    with client.stream("GET", "/api/events/stream?camera=Porch") as response:
        lines = response.iter_lines()
        read_sse_message(lines)
        add_event(server.database, "Elsewhere")
        event = add_event(server.database, ongoing=True)
        began = read_sse_message(lines)
        add_event(server.database, id=event, frames=0)
        ended = read_sse_message(lines)
    assert (began["event"], ended["event"]) == ("event.began", "event.ended")
    assert json.loads(began["data"])["id"] == json.loads(ended["data"])["id"] == event
    missed = add_event(server.database, ongoing=True)
    with client.stream(
        "GET", "/api/events/stream", headers={"last-event-id": ended["id"]}
    ) as response:
        lines = response.iter_lines()
        read_sse_message(lines)
        assert json.loads(read_sse_message(lines)["data"])["id"] == missed
        with server.database.begin_transaction() as connection:
            access.revoke_token(connection, access.list_tokens(connection)[0][0])
        add_event(server.database)
        assert not any("data" in line for line in lines)


def test_sensitivity_and_settings_without_daemon(server, client):
    add_event(server.database, MARKUP)
    with server.database.begin_transaction() as connection:
        for age_s, per_day in (60, 0.5), (120, 4), (180, 900), (8 * 86_400, 0.01):
            history.save_minute(
                connection, MinuteRecord(MARKUP, -age_s, 1, per_day), "", time.time()
            )
    camera = {"name": MARKUP}
    sensitivity = client.get("/api/camera/sensitivity", params=camera).json()
    counts = {level["alerts_per_day"]: level["alerts"] for level in sensitivity["levels"]}
    assert (sensitivity["minutes"], counts[0.2], counts[0.5], counts[5], counts[500]) == (
        3,
        0,
        1,
        2,
        2,
    )

    def patch_settings(**settings):
        return client.patch("/api/camera/settings", params=camera, json=settings)

    mask = [[[0, 0], [1, 0], [1, 1]]]
    assert (
        patch_settings(privacy=mask).json()
        == patch_settings(alerts_per_day=7).json()
        == {"applied": False}
    )
    assert patch_settings(ignore=[[[0, 0], [2, 0], [1, 1]]]).status_code == 400
    [camera_status] = client.get("/api/cameras").json()["cameras"]
    assert camera_status["settings"] == {"privacy": mask, "alerts_per_day": 7}
    assert client.post("/api/camera/relearn", params=camera).status_code == 503
    assert client.patch("/api/camera/settings?name=x", json={}).status_code == 404


def test_metrics_and_openapi(server, client):
    add_event(server.database, MARKUP)
    families = {
        family.name: family.samples
        for family in text_string_to_metric_families(client.get("/metrics").text)
    }
    [sample] = families["shiftwatch_events_stored"]
    assert (sample.labels, sample.value) == ({"camera": MARKUP}, 1)
    operation = client.get("/api/openapi.json").json()["paths"]["/api/events"]["get"]
    assert {"camera", "since", "cursor"} < {
        parameter["name"] for parameter in operation["parameters"]
    }
    assert operation["security"] == [{"HTTPBearer": []}]


def test_replaced_database_is_reopened(server, client):
    add_event(server.database)
    assert len(client.get("/api/events").json()["events"]) == 1
    server.database.path.unlink()
    with Database(server.database.directory, create=True) as server.database:
        new_event_id = add_event(server.database)
        assert [
            event["id"]
            for event in server.create_client("viewer").get("/api/events").json()["events"]
        ] == [new_event_id]


def test_pages_render_empty_states(server, client):
    assert "No cameras yet" in client.get("/").text
    assert "No cameras yet" in client.get("/cameras").text
    add_outage(server.database)
    assert "No events yet" in client.get("/").text
    assert "No events match" in client.get("/?camera=a&camera=b&pinned=true").text
    device_event_id = add_event(server.database, "", kind="offline", frames=0)
    assert "No picture was stored" in client.get(f"/events/{device_event_id}").text
    one_frame = add_event(server.database, frames=1)
    periods = ("since=1970-01-01", "until=1970-01-01", "since=8999-01-01", "since=1s")
    for path in (
        f"/events/{one_frame}",
        "/camera?name=Porch",
        *(f"/timeline?{period}" for period in periods),
    ):
        assert client.get(path).status_code == 200, path
    assert "is not a time" in client.get("/?since=soon").text
    assert "That is not here" in client.get("/events/gone").text


def test_settled_constant_matches_baseline():
    assert pages.SETTLED_S == SETTLED_S


def test_published_openapi_names_are_unchanged(client):
    document = client.get("/api/openapi.json").json()
    operation_ids = {
        operation["operationId"]
        for path in document["paths"].values()
        for operation in path.values()
    }
    assert operation_ids >= set(PUBLISHED_OPERATION_IDS.split())
    assert document["components"]["schemas"].keys() >= set(PUBLISHED_SCHEMA_NAMES.split())
