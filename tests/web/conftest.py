from contextlib import closing

import pytest
from playwright.sync_api import expect, sync_playwright

from support.web import open_chromium, start_web_server

expect.set_options(timeout=30_000)


@pytest.fixture(scope="module")
def browser():
    with sync_playwright() as playwright, closing(open_chromium(playwright)) as browser:
        yield browser


@pytest.fixture
def server(tmp_path):
    with start_web_server(tmp_path / "site") as server:
        yield server


@pytest.fixture
def open_page(browser):
    """Opens a URL in Chromium. A script error or a request to another host fails the test."""
    errors, contexts = [], []

    def open_url(url, **device):
        contexts.append(browser.new_context(**device))
        page = contexts[-1].new_page()
        page.on("pageerror", errors.append)
        page.on("console", lambda message: "Policy" in message.text and errors.append(message.text))
        local = ("http://127.0.0.1:", "data:")
        page.on(
            "request", lambda request: request.url.startswith(local) or errors.append(request.url)
        )
        page.goto(url)
        return page

    yield open_url
    for context in contexts:
        context.close()
    assert errors == []
