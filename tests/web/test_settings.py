"""The REST API for settings and users, and the audit log."""

import json

import pytest

from shiftwatch.store import settings
from support.command import run_shiftwatch
from support.store_fixtures import MARKUP, add_event
from support.web import PASSWORD

CAMERA = {"url": "rtsp://127.0.0.1:9/t0ken", "username": "admin", "password": "s3cret"}


@pytest.fixture
def admin(server):
    return server.log_in_user()


def test_secrets_are_kept_but_never_returned(server, admin):
    path, params = "/api/settings/cameras", {"name": MARKUP}
    assert admin.put(path, params=params, json=CAMERA).status_code == 200
    assert admin.put(path, params=params, json={"username": "root"}).status_code == 200
    stored = settings.load_settings(server.database.directory).sections["cameras"]
    assert stored == {MARKUP: CAMERA | {"username": "root"}}
    for page in ("/api/settings", "/settings/cameras"):
        text = admin.get(page).text
        assert ("root" in text, "s3cret" in text, "t0ken" in text) == (True, False, False)
    assert MARKUP not in text
    assert [admin.delete(path, params=params).status_code for _ in range(2)] == [200, 404]


@pytest.mark.parametrize(
    ("section", "item", "cause"),
    [
        ("cameras", {}, "url"),
        ("cameras", CAMERA | {"pasword": "x"}, "pasword"),
        ("notify", {"url": "nonsense://t0ken"}, "not a valid Apprise URL"),
    ],
)
def test_invalid_item_is_refused_and_not_stored(server, admin, section, item, cause):
    response = admin.put(f"/api/settings/{section}?name=a", json=item)
    assert (response.status_code, cause in response.text) == (400, True)
    assert not admin.get("/api/settings").json()[section]


def test_audit_log_names_who_did_what(server, admin):
    data = ("--data", server.database.directory)
    event_id = add_event(server.database)
    admin.post("/api/arming?state=disarmed")
    admin.patch(f"/api/events/{event_id}", json={"verdict": "false"})
    admin.patch("/api/camera/settings?name=Porch", json={"alerts_per_day": 3})
    admin.get("/api/evidence.zip")
    admin.post("/api/users?name=bo", json={"role": "viewer", "password": PASSWORD})
    run_shiftwatch("arm", *data)
    output = run_shiftwatch("audit", "--format", "json", *data).stdout
    entries = json.loads(output)[::-1]
    assert [entry["actor"] == "ada (127.0.0.1)" for entry in entries] == [True] * 6 + [False]
    assert [entry["action"].split()[0] for entry in entries] == [
        "logged",
        "disarmed",
        "reviewed",
        "changed",
        "exported",
        "added",
        "armed",
    ]
    assert PASSWORD not in output
