"""Real Chromium, for the pages that the project makes."""

import shutil
from contextlib import contextmanager

import pytest


@contextmanager
def open_page(url):
    """Yield the page. It can reach only files and this machine."""
    if not (chromium := shutil.which("chromium")):
        pytest.skip("needs chromium on PATH")
    from playwright.sync_api import sync_playwright

    with sync_playwright() as playwright:
        offline = "--host-resolver-rules=MAP * ~NOTFOUND, EXCLUDE 127.0.0.1"
        browser = playwright.chromium.launch(executable_path=chromium, args=[offline])
        page = browser.new_page(viewport={"width": 1100, "height": 800})
        page.goto(url)
        yield page
        browser.close()
