"""The pages in Chromium."""

import re
import time
import zipfile

import pytest
from playwright.sync_api import expect

from shiftwatch.api import Events
from shiftwatch.store import access
from support.camera import FakeCamera
from support.command import start_daemon, wait_until
from support.store_fixtures import MARKUP, REGION, add_event, add_outage
from support.web import PASSWORD, PHONE, click_vertices, get_web_server

pytestmark = pytest.mark.slow


def get_stored_review(server, event_id):
    with Events(server.database.directory) as events:
        event = events.get(event_id)
    return event.verdict, event.verdict_label, event.pinned


def test_events_are_reviewed_by_keyboard(server, open_page):
    access.add_user(server.database, "ada", PASSWORD, "admin")
    last, second, first = (add_event(server.database, at=at) for at in (1000, 2000, 3000))
    page = open_page(f"{server.url}/?verdict=none")
    page.get_by_label("Name").fill("ada")
    page.get_by_label("Password").fill(PASSWORD)
    page.keyboard.press("Enter")
    page.get_by_role("link", name="Review", exact=True).press("Enter")
    for event, keys in (first, ["l", "f", "o", "x", "Enter", "f"]), (second, "j"), (last, "k"):
        page.wait_for_url(f"**/events/{event}?verdict=none")
        for key in keys:
            page.keyboard.press(key)
    page.wait_for_url(f"**/events/{second}?*")
    page.keyboard.press("p")
    expect(page.get_by_label("Pin")).to_have_attribute("aria-pressed", "true")
    page.keyboard.press("r")
    page.wait_for_url(f"**/events/{last}?*")
    page.keyboard.press("r")
    expect(page.get_by_text("All caught up")).to_be_visible()
    assert [get_stored_review(server, item) for item in (first, second, last)] == [
        ("false", "fox", False),
        ("real", None, True),
        ("real", None, False),
    ]


def test_repeated_marks_keep_the_verdict_until_it_is_undone(server, open_page):
    event = add_event(server.database)
    page = open_page(server.create_login_link())
    page.route("**/api/events*", lambda route: (time.sleep(0.1), route.continue_()))
    for _ in range(6):
        page.get_by_role("button", name="False").click()
    wait_until(lambda: page.wait_for_timeout(100) or get_stored_review(server, event)[0] == "false")
    page.wait_for_timeout(1000)
    assert get_stored_review(server, event)[0] == "false"
    page.get_by_role("button", name="Undo").click()
    wait_until(lambda: page.wait_for_timeout(100) or get_stored_review(server, event)[0] is None)


def test_phone_layout_escapes_names_and_does_not_overflow(server, open_page):
    name = MARKUP + "W" * 80
    add_outage(server.database, name)
    event = add_event(server.database, name, reason=name, label=name)
    page = open_page(server.create_login_link(), **PHONE)
    page.get_by_role("button", name="False").tap()
    wait_until(lambda: get_stored_review(server, event)[0] == "false")

    def check_page(selector):
        expect(page.locator(selector).first).to_be_attached()
        assert name in page.locator("main").text_content()
        assert page.locator("img[src=x]").count() == 0
        assert page.evaluate("document.documentElement.scrollWidth") == 320

    check_page(".lane .event-marker")
    page.locator(".card > a").tap()
    check_page(".chart")
    expect(page.get_by_role("button", name="Real")).to_be_in_viewport()
    page.get_by_role("link", name="Cameras").tap()
    check_page(".state.idle")
    page.locator(".card > a").tap()
    check_page("#shapes")


def test_filters_timeline_and_new_event_counter(server, open_page):
    add_event(server.database, "Yard", kind="tamper"), add_event(server.database, "Porch")
    page = open_page(server.create_login_link("viewer"))
    expect(page.get_by_role("button", name="Real").first).to_be_disabled()
    page.get_by_role("button", name="Filters").click()
    page.get_by_label("Kind").select_option("tamper")
    with page.expect_response(re.compile("stream.*tamper")):
        page.get_by_role("button", name="Apply").click()
    assert page.url == f"{server.url}/?kind=tamper"
    expect(page.locator(".card")).to_have_count(1)
    add_event(server.database, "Porch", kind="tamper")
    page.get_by_role("link", name="1 new").click()
    expect(page.locator(".card")).to_have_count(2)
    page.locator(".lane", has_text="Yard").locator(".event-marker").click()
    page.wait_for_url(re.compile("camera=Yard.*since="))
    expect(page.locator(".card")).to_have_count(1)


def test_clip_plays_or_falls_back_to_frames(server, open_page, videos):
    playable_id = add_event(server.database, clip=(videos / "runner.mp4").read_bytes())
    unplayable_id = add_event(server.database, clip=b"no browser plays this", frames=5)
    page = open_page(server.create_login_link())
    page.goto(f"{server.url}/events/{playable_id}")
    image, box = (
        page.locator(f"#frame-viewer {selector}").bounding_box() for selector in ("img", "rect")
    )
    assert (box["x"] - image["x"]) / image["width"] == pytest.approx(REGION[0], abs=0.01)
    assert (box["y"] - image["y"]) / image["height"] == pytest.approx(REGION[1], abs=0.01)
    page.keyboard.press("c")
    wait_until(lambda: page.locator("video").evaluate("(video) => video.currentTime") > 0)
    with page.expect_download() as download:
        page.get_by_text("Download evidence").click()
    assert "SHA256SUMS" in zipfile.ZipFile(download.value.path()).namelist()

    page.goto(f"{server.url}/events/{unplayable_id}")
    expect(page.get_by_text("the stored frames are shown")).to_be_visible()
    page.keyboard.press("ArrowLeft")
    expect(page.locator("#frame-viewer img")).to_have_attribute("src", re.compile("/3.jpg"))
    page.keyboard.press(" ")
    expect(page.locator("#frame-viewer img")).not_to_have_attribute("src", re.compile("/3.jpg"))


def test_masks_and_sensitivity_apply_to_running_camera(data, normal_recording, open_page):
    with (
        FakeCamera(normal_recording) as camera,
        start_daemon(data, camera.url, "--camera", "Square") as daemon,
    ):
        wait_until(lambda: daemon.get_camera_status()["frames_analysed"], 60)
        server = get_web_server(daemon)
        page = open_page(server.create_login_link())
        page.goto(f"{server.url}/camera?name=Square")
        expect(page.get_by_text("Live", exact=True)).to_be_visible()
        page.get_by_text("Draw privacy mask").click()
        vertices = [[0.25, 0.25], [0.75, 0.25], [0.5, 0.75]]
        click_vertices(page, vertices)
        page.keyboard.press("Enter")
        page.get_by_text("Draw ignore mask").press("Enter")
        for key in (" ", "ArrowRight", " ", "ArrowDown", " ", "Enter"):
            page.keyboard.press(key)
        expect(page.get_by_role("status")).to_contain_text("Saved and in use")
        wait_until(lambda: daemon.get_camera_status()["ignore"])
        assert daemon.get_camera_status()["privacy"] == [
            [pytest.approx(item, abs=0.01) for item in vertices]
        ]
        assert daemon.get_camera_status()["ignore"] == [[[0.5, 0.5], [0.525, 0.5], [0.525, 0.525]]]
        page.get_by_role("slider").press("ArrowLeft")
        page.get_by_text("Save sensitivity").click()
        wait_until(lambda: daemon.get_camera_status()["alerts_per_day"] == 5)
        assert daemon.get_camera_status()["privacy"]
