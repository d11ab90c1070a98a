"""Headless Chromium that can reach only this machine."""

import shutil
from contextlib import contextmanager

import pytest

_FLAGS = [
    '--disable-gpu',
    '--disable-quic',
    '--host-resolver-rules=MAP * ~NOTFOUND, EXCLUDE 127.0.0.1',
]


@contextmanager
def browser_page():
    playwright = pytest.importorskip('playwright.sync_api', reason='needs the `dev` extra')
    names = ('chromium', 'chromium-browser', 'google-chrome')
    program = next(filter(None, map(shutil.which, names)), None)
    if program is None:
        pytest.skip('needs Chromium on PATH')
    with playwright.sync_playwright() as driver:
        browser = driver.chromium.launch(executable_path=program, args=_FLAGS)
        page = browser.new_page(viewport={'width': 1280, 'height': 1000})
        page.set_default_timeout(120_000)
        yield page
        browser.close()
