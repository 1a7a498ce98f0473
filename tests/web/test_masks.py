"""Privacy masks on the pages and in the REST API: none is lost, and no masked area is shown."""

import cv2
import numpy as np
import pytest
from playwright.sync_api import expect

from shiftwatch.store import schema, settings
from support.store_fixtures import add_event, render_jpeg
from support.web import click_vertices, start_fake_daemon

PORCH = {"name": "Porch"}
LEFT_HALF = [[0, 0], [0.5, 0], [0.5, 1], [0, 1]]
TOP_RIGHT = [[0.6, 0], [1, 0], [1, 0.4]]


@pytest.fixture
def event_id(server):
    return add_event(server.database, frames=1)


@pytest.fixture
def client(server, event_id):
    with server.create_client("admin") as client:
        yield client


def get_camera(client):
    return client.get("/api/cameras").json()["cameras"][0]


def save_privacy_masks(client, polygons, **parameters):
    return client.patch(
        "/api/camera/settings", params=PORCH | parameters, json={"privacy": polygons}
    )


def is_left_half_black(encoded_image):
    image = cv2.imdecode(np.frombuffer(encoded_image, np.uint8), cv2.IMREAD_GRAYSCALE)
    height, width = image.shape
    return image[height // 4 : -height // 4, width // 10 : width * 4 // 10].max() < 10


def open_camera_page(server, open_page):
    page = open_page(server.create_login_link())
    page.on("dialog", lambda dialog: dialog.accept())
    page.goto(f"{server.url}/camera?name=Porch")
    return page


def draw_privacy_mask(page, vertices):
    page.get_by_text("Draw privacy mask").click()
    click_vertices(page, vertices)
    with page.expect_response(lambda response: response.request.method == "PATCH" and response.ok):
        page.get_by_role("button", name="Finish").click()


def test_outdated_or_missing_version_cannot_remove_a_mask(client):
    old_version = get_camera(client)["settings_version"]
    assert save_privacy_masks(client, [LEFT_HALF], version=old_version).status_code == 200
    assert save_privacy_masks(client, [TOP_RIGHT], version=old_version).status_code == 409
    assert save_privacy_masks(client, [TOP_RIGHT]).status_code == 409
    camera = get_camera(client)
    assert camera["settings"]["privacy"] == [LEFT_HALF]
    assert save_privacy_masks(client, [], version=camera["settings_version"]).status_code == 200
    assert get_camera(client)["settings"]["privacy"] == []


def test_rewritten_frame_invalidates_cached_copy(server, client, event_id):
    path = f"/api/events/{event_id}/frames/0.jpg"
    headers = client.get(path).headers
    assert "no-cache" in headers["cache-control"]
    conditional = {"if-none-match": headers["etag"]}
    assert client.get(path, headers=conditional).status_code == 304
    with server.database.begin_transaction() as connection:
        connection.execute(schema.frames.update().values(jpeg=render_jpeg(1)))
    assert client.get(path, headers=conditional).content == render_jpeg(1)


def test_last_frame_has_masks_of_configuration_file(server, client):
    with start_fake_daemon(server.database.directory) as daemon:
        assert client.get("/api/camera/last-frame.jpg", params=PORCH).content == render_jpeg(0)
        daemon.camera["privacy"] = [LEFT_HALF]
        assert is_left_half_black(client.get("/api/camera/last-frame.jpg", params=PORCH).content)


@pytest.mark.slow
def test_save_from_outdated_page_keeps_both_changes(server, client, open_page):
    save_privacy_masks(client, [TOP_RIGHT])
    page = open_camera_page(server, open_page)
    expect(page.get_by_text("Last event")).to_be_visible()
    page.get_by_role("button", name="Remove").click()
    # The page reloads the settings after a save, and only then shows this.
    expect(page.get_by_role("status")).to_contain_text("Saved")
    save_privacy_masks(client, [LEFT_HALF])
    draw_privacy_mask(page, [[0.6, 0.6], [0.9, 0.6], [0.9, 0.9]])
    expect(page.get_by_role("status")).to_contain_text("both changes are kept")
    other_mask, drawn_mask = get_camera(client)["settings"]["privacy"]
    assert other_mask == LEFT_HALF
    assert drawn_mask[0] == pytest.approx([0.6, 0.6], abs=0.01)
    expect(page.locator("#shapes polygon")).to_have_count(2)


@pytest.mark.slow
def test_open_tile_of_offline_camera_drops_unmasked_image(server, client, open_page):
    with start_fake_daemon(server.database.directory) as daemon:
        page = open_page(server.create_login_link())
        page.goto(f"{server.url}/cameras")
        expect(page.get_by_text("Live", exact=True)).to_be_visible()
        daemon.camera["state"] = "offline"
        expect(page.get_by_text("Last picture")).to_be_visible()
        assert not is_left_half_black(page.locator("[data-live]").screenshot())
        save_privacy_masks(client, [LEFT_HALF])
        expect(page.get_by_text("Last event")).to_be_visible()
        assert is_left_half_black(page.locator("[data-live]").screenshot())


@pytest.mark.slow
def test_page_offers_to_mask_stored_events(server, client, event_id, open_page):
    frame_path = f"/api/events/{event_id}/frames/0.jpg"
    page = open_camera_page(server, open_page)
    expect(page.get_by_text("Last event")).to_be_visible()
    draw_privacy_mask(page, LEFT_HALF)
    assert not is_left_half_black(client.get(frame_path).content)
    page.get_by_role("button", name="Mask stored events").click()
    expect(page.get_by_role("status")).to_contain_text("masked 1 event", timeout=120_000)
    assert is_left_half_black(client.get(frame_path).content)


@pytest.mark.slow
def test_lost_masks_withhold_images_until_confirmed(server, client, open_page):
    (server.database.directory / settings.SETTINGS_FILE).write_text("{damaged")
    assert get_camera(client)["images_withheld"]
    assert client.get("/api/camera/last-frame.jpg", params=PORCH).status_code == 404
    page = open_camera_page(server, open_page)
    notice = page.get_by_text("Privacy masks may have been lost")
    expect(notice).to_be_visible()
    draw_privacy_mask(page, LEFT_HALF)
    expect(page.locator("[data-live]")).to_be_hidden()
    page.get_by_role("button", name="Confirm the masks").click()
    expect(notice).to_be_hidden()
    expect(page.get_by_text("Last event")).to_be_visible()
    assert is_left_half_black(client.get("/api/camera/last-frame.jpg", params=PORCH).content)
