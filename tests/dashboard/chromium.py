"""A real server, and a real browser to look at it."""

import shutil
import socket
import subprocess
import sys
from contextlib import contextmanager

import pytest

from tests.support import ROOT, bare_environment, wait_for

_NAMES = ("chromium", "google-chrome", "chromium-browser")


@contextmanager
def chromium():
    # Not importorskip: a session that was asked for must not pass by skipping.
    from playwright.sync_api import sync_playwright

    path = next(filter(None, map(shutil.which, _NAMES)), None)
    if path is None:
        pytest.fail(f"needs one of {', '.join(_NAMES)} on the PATH")
    with sync_playwright() as playwright:
        browser = playwright.chromium.launch(executable_path=path)
        yield browser
        browser.close()


@contextmanager
def serving(store):
    """The address and the process of `kernelgate dashboard`."""
    with socket.create_server(("127.0.0.1", 0)) as probe:
        port = probe.getsockname()[1]
    server = subprocess.Popen(
        [
            sys.executable,
            "-m",
            "kernelgate",
            "dashboard",
            f"--port={port}",
            f"--store={store.root}",
        ],
        cwd=ROOT,
        env=bare_environment(STREAMLIT_SERVER_HEADLESS="true", STREAMLIT_LOGGER_LEVEL="warning"),
        stdout=subprocess.DEVNULL,
    )
    try:
        assert wait_for(f"http://localhost:{port}/_stcore/health") == b"ok"
        yield f"http://localhost:{port}", server
    finally:
        server.kill()
        server.wait()


def open_tab(browser, **options):
    return browser.new_page(viewport={"width": 1500, "height": 1000}, **options)


def offer(page, label, option):
    """Open a select box and find the option, for the caller to click."""
    box = page.get_by_test_id("stSelectbox").filter(has=page.get_by_text(label, exact=True))
    box.locator("input").click()
    box.locator("input").fill(option)
    found = page.get_by_role("option", name=option).first
    found.wait_for()
    return found
