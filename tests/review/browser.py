"""A headless Chromium from PATH, which the tests and the manual's picture share."""

import shutil
from contextlib import contextmanager

NAMES = ("chromium", "chromium-browser", "google-chrome", "google-chrome-stable")
# Beside those that Playwright passes, these keep the browser off the network.
FLAGS = ["--disable-gpu", "--disable-quic", "--disable-component-update", "--disable-sync"]


def find_browser():
    return next(filter(None, map(shutil.which, NAMES)), None)


@contextmanager
def launch_browser():
    from playwright.sync_api import sync_playwright

    with (
        sync_playwright() as playwright,
        playwright.chromium.launch(executable_path=find_browser(), args=FLAGS) as browser,
    ):
        yield browser
