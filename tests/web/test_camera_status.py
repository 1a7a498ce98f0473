"""Camera and daemon conditions on the pages, in the metrics and in `shiftwatch status`."""

import pytest
from playwright.sync_api import expect

from shiftwatch.store.arming import get_arming
from support.command import run_shiftwatch
from support.web import start_fake_daemon

ADAPTED_AT = "2027-01-01T00:00:00.000Z"


@pytest.fixture
def daemon(server):
    with start_fake_daemon(server.database.directory) as daemon:
        yield daemon


def test_healthz_fails_while_daemon_is_unhealthy(server, daemon):
    assert server.create_client().get("/healthz").status_code == 200
    daemon.status["healthy"] = False
    assert server.create_client().get("/healthz").status_code == 503


def test_conditions_appear_in_metrics_and_status_command(server, daemon):
    daemon.camera |= {"state": "dark", "view_changed": True, "adapted_at": ADAPTED_AT}
    metrics = server.create_client("viewer").get("/metrics").text
    assert 'shiftwatch_camera_state{camera="Porch",state="dark"} 1.0' in metrics
    assert 'shiftwatch_view_changed{camera="Porch"} 1.0' in metrics
    assert 'shiftwatch_adapted_at_seconds{camera="Porch"} 1.7987616e+09' in metrics
    output = run_shiftwatch("status", "--data", server.database.directory).stdout
    for expected in ("too dark", "accept the new view", "repeated alarms are being learnt"):
        assert expected in output


@pytest.mark.slow
def test_admin_accepts_view_and_undoes_adaptation(server, daemon, open_page):
    daemon.camera |= {"state": "tampered", "view_changed": True, "adapted_at": ADAPTED_AT}
    page = open_page(server.create_login_link())
    notices = {"Accept the new view": "The view has changed", "Undo": "Repeated alarms"}
    for path in ("/cameras", "/camera?name=Porch"):
        page.goto(server.url + path)
        for text in ("Tampered with", *notices.values()):
            expect(page.get_by_text(text)).to_be_visible()
    for button_name, text in notices.items():
        page.get_by_role("button", name=button_name).click()
        expect(page.get_by_text(text)).to_be_hidden()
    assert (daemon.camera["view_changed"], daemon.camera["adapted_at"]) == (False, None)


@pytest.mark.slow
def test_live_badge_is_removed_while_requests_hang(server, daemon, open_page):
    page = open_page(server.create_login_link())
    page.goto(f"{server.url}/camera?name=Porch")
    live_badge = page.get_by_text("Live", exact=True)
    expect(live_badge).to_be_visible()
    daemon.responsive.clear()
    expect(page.get_by_text("No answer")).to_be_visible()
    expect(live_badge).to_be_hidden()
    daemon.responsive.set()
    expect(live_badge).to_be_visible()


@pytest.mark.slow
def test_admin_disarms_the_site_and_snoozes_one_camera(server, daemon, open_page):
    page = open_page(server.create_login_link())
    page.goto(f"{server.url}/cameras")
    page.get_by_role("button", name="Disarm").click()
    expect(page.get_by_text("Disarmed: anomalies")).to_be_visible()
    page.goto(f"{server.url}/camera?name=Porch")
    page.get_by_role("button", name="Snooze").click()
    expect(page.get_by_text("Snoozed until")).to_be_visible()
    assert get_arming(server.database.directory, "Gate")["arming"] == "disarmed"
    page.get_by_role("button", name="Arm", exact=True).click()
    expect(page.get_by_text("send no alert")).to_be_hidden()
    assert server.create_client("viewer").post("/api/arming?state=disarmed").status_code == 403
