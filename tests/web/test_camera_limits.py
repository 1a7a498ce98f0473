"""A viewer who is limited to one camera learns nothing about another, on any route."""

import io
import json
import zipfile

import pytest

from shiftwatch.core.descriptor import Descriptor
from shiftwatch.store import access
from shiftwatch.web import (
    api_cameras,
    api_events,
    api_exports,
    api_settings,
    api_users,
    pages,
    settings_pages,
)
from support.store_fixtures import add_event, add_outage
from support.web import start_fake_daemon

DESCRIPTORS = (Descriptor(*[0.5] * 10, (1.0, 0.0)),)


@pytest.fixture
def viewer(server):
    principal = access.Principal("guard", "viewer", cameras=("Yard",))
    token = access.issue_token(server.database, "api", principal)
    with server.create_client(headers={"authorization": f"Bearer {token}"}) as client:
        yield client


def read_text(response):
    if not response.headers.get("content-type", "").endswith("zip"):
        return response.text
    archive = zipfile.ZipFile(io.BytesIO(response.content))
    return "".join(archive.read(name).decode("latin-1") for name in archive.namelist())


def test_no_route_reveals_another_camera(server, viewer):
    add_outage(server.database, "Porch")
    own_id, other_id = (
        add_event(server.database, camera, clip=b"clip", descriptors=DESCRIPTORS)
        for camera in ("Yard", "Porch")
    )
    modules = (api_cameras, api_events, api_exports, api_settings, api_users)
    routers = [("/api", module.router) for module in modules]
    routers += [
        ("", router) for router in (pages.router, pages.camera_router, settings_pages.router)
    ]
    paths = [
        prefix + route.path
        for prefix, router in routers
        for route in router.routes
        if "GET" in route.methods
    ]
    admin = server.create_client("admin")
    with start_fake_daemon(server.database.directory):
        for template in [*paths, "/metrics"]:
            own_path, other_path = (
                template.format(event_id=event_id, number=0, page="cameras")
                for event_id in (own_id, other_id)
            )
            text = read_text(viewer.get(own_path))
            assert "Porch" not in text, template
            assert other_id not in text, template
            if "{event_id}" in template:
                assert viewer.get(own_path).status_code == 200, template
                assert viewer.get(other_path).status_code == 404, template
            elif template.removeprefix("/api").split("/")[1] == "camera":
                assert admin.get(own_path, params={"name": "Porch"}).status_code == 200, template
                assert viewer.get(own_path, params={"name": "Porch"}).status_code == 404, template
    assert [event["id"] for event in viewer.get("/api/events").json()["events"]] == [own_id]
    assert viewer.get("/api/events?camera=Porch").status_code == 404
    assert other_id in admin.get(f"/api/events/{own_id}/similar").text


def test_stream_omits_another_camera(server, viewer):
    with viewer.stream("GET", "/api/events/stream") as response:
        add_event(server.database, "Porch")
        own_id = add_event(server.database, "Yard")
        line = next(line for line in response.iter_lines() if line.startswith("data:"))
    assert json.loads(line.removeprefix("data:"))["id"] == own_id
