"""The set-up and the settings pages in Chromium, at a phone's size."""

from functools import partial

import pytest
from playwright.sync_api import expect

from shiftwatch.discovery import probing
from shiftwatch.store import settings
from support.camera import FakeCamera
from support.command import start_daemon, wait_until
from support.onvif import LOGIN, start_onvif_camera
from support.receivers import WebhookReceiver
from support.web import PASSWORD, PHONE, click_vertices

pytestmark = pytest.mark.slow


def test_empty_data_directory_to_notification_with_picture(tmp_path, anomaly_recording, open_page):
    data = tmp_path / "data"
    with (
        FakeCamera(anomaly_recording, login=("admin", "s3cret")) as camera,
        WebhookReceiver() as ntfy_server,
        start_daemon(data) as daemon,
    ):
        wait_until(
            lambda: (data / "initial-password").exists() and daemon.get_status().get("running")
        )
        page = open_page(f"http://127.0.0.1:{daemon.port}", **PHONE)
        page.get_by_label("Name").fill("admin")
        page.get_by_label("Password").fill((data / "initial-password").read_text().strip())
        page.keyboard.press("Enter")
        for repetition in ("a typing error", PASSWORD):
            page.get_by_label("New password", exact=True).fill(PASSWORD)
            page.get_by_label("New password again").fill(repetition)
            with page.expect_navigation():
                page.get_by_role("button", name="Next").tap()

        page.get_by_label("Name", exact=True).fill("Yard")
        page.get_by_label("Stream address").fill(camera.url)
        page.get_by_label("user name").fill("admin")
        for password, result in (("wrong", "password"), ("s3cret", "works, at 320")):
            page.locator("[name=password]").fill(password)
            page.get_by_role("button", name="Test picture").tap()
            expect(page.locator("[data-result]")).to_contain_text(result)
        expect(page.get_by_alt_text("A test picture")).to_be_visible()
        page.get_by_role("button", name="Next").tap()

        expect(page.get_by_text("Live", exact=True)).to_be_visible()
        page.get_by_text("Draw zone").tap()
        click_vertices(page, [[0, 0], [1, 0], [1, 1], [0, 1]])
        page.get_by_label("Name", exact=True).fill("gate")
        page.get_by_role("button", name="Next").tap()

        page.wait_for_url("**step=alerts")
        page.get_by_label("Name", exact=True).fill("phone")
        page.get_by_label("Address").fill(f"http://127.0.0.1:{ntfy_server.server_port}/t0pic")
        page.get_by_role("button", name="Send a test").tap()
        expect(page.get_by_text("the test was sent")).to_be_visible()
        assert ntfy_server.requests[0][2].startswith(b"\xff\xd8")
        page.get_by_role("button", name="Finish").tap()
        page.wait_for_url("**/cameras")
        _, headers, body = wait_until(lambda: ntfy_server.requests[1:], 60)[0]
        assert "gate" in headers["x-title"]
        assert body.startswith(b"\xff\xd8")
        assert settings.load_settings(data).get_overrides("Yard")["zones"]["gate"][2] == [1, 1]
        assert daemon.get_camera_status()["connections"] == 1
        for path in (
            "/api/settings",
            "/api/cameras",
            "/settings/cameras",
            "/settings/receivers",
            "/settings/audit",
        ):
            text = page.request.get(f"http://127.0.0.1:{daemon.port}{path}").text()
            assert ("Yard" in text, "s3cret" in text, "t0pic" in text) == (True, False, False), path


def test_onvif_camera_is_found_and_its_streams_are_chosen(
    server, normal_recording, open_page, monkeypatch
):
    with FakeCamera(normal_recording) as camera, start_onvif_camera(camera.url) as onvif:
        discover_devices = partial(probing.discover_devices, onvif.probe_address)
        monkeypatch.setattr(probing, "discover_devices", discover_devices)
        page = open_page(server.create_login_link(), **PHONE)
        page.goto(f"{server.url}/setup?step=camera")
        page.get_by_role("button", name="Find cameras").tap()
        page.get_by_role("button", name="Gate cam · X1 · 127.0.0.1").tap()
        page.get_by_label("user name").fill(LOGIN[0])
        for password, result in (("wrong", "refused the login"), (LOGIN[1], "The camera works")):
            page.locator("[name=password]").fill(password)
            page.get_by_role("button", name="Test picture").tap()
            expect(page.locator("[data-result]")).to_contain_text(result)
        with page.expect_navigation():
            page.get_by_role("button", name="Next").tap()
    stored = settings.load_settings(server.database.directory).sections["cameras"]["Gate cam"]
    assert (stored["url"], stored["clip_url"]) == (f"{camera.url}360", f"{camera.url}1080")
