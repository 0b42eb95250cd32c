"""Headless Chromium, for the tests that look at a page."""

import contextlib
import shutil
from urllib.parse import urlsplit

import pytest
from playwright.sync_api import sync_playwright

CHROMIUM = next(filter(None, map(shutil.which, ["chromium", "chromium-browser", "chrome"])), None)
needs_chromium = pytest.mark.skipif(CHROMIUM is None, reason="Chromium is not installed")


@contextlib.contextmanager
def open_page(url):
    """Yields the page, its errors and its requests. Any beyond loopback is refused unsent."""
    errors, requests = [], []

    def route(asked):
        requests.append(asked.request.url)
        place = urlsplit(asked.request.url)
        local = place.scheme == "file" or place.hostname == "127.0.0.1"
        asked.continue_() if local else asked.abort()

    no_names = "--host-resolver-rules=MAP * ~NOTFOUND, EXCLUDE 127.0.0.1"
    with sync_playwright() as playwright:
        browser = playwright.chromium.launch(executable_path=CHROMIUM, args=[no_names])
        with contextlib.closing(browser):
            page = browser.new_page(viewport={"width": 2400, "height": 1400})
            page.set_default_timeout(90_000)
            page.on("console", lambda said: said.type == "error" and errors.append(said.text))
            page.on("pageerror", errors.append)
            page.route("**/*", route)
            page.goto(url)
            yield page, errors, requests
