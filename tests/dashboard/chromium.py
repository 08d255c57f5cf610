"""A real server, and a real browser to look at it."""

import functools
import shutil
import socket
import subprocess
import sys
import threading
from contextlib import contextmanager
from http.server import SimpleHTTPRequestHandler, ThreadingHTTPServer

import pytest

from tests.support import ROOT, bare_environment, wait_for

POINTS = ".points_marks path"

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


@contextmanager
def serving_files(folder):
    handler = functools.partial(_QuietHandler, directory=folder)
    with ThreadingHTTPServer(("127.0.0.1", 0), handler) as server:
        threading.Thread(target=server.serve_forever, daemon=True).start()
        yield f"http://localhost:{server.server_port}"
        server.shutdown()


class _QuietHandler(SimpleHTTPRequestHandler):
    def log_message(self, *arguments):
        pass


def wait_for_points(tab, count):
    from playwright.sync_api import expect

    expect(tab.locator(POINTS)).to_have_count(count, timeout=30_000)


def hover_for_tooltip(tab, mark, expected):
    """Again and again, since a chart is drawn anew when the page's layout settles."""
    tooltip = tab.locator("#vg-tooltip-element.visible")
    for _ in range(50):
        tab.mouse.move(0, 0)
        mark.hover(force=True)
        tab.wait_for_timeout(200)
        if tooltip.count() and expected in tooltip.text_content():
            return tooltip.text_content()
    pytest.fail(f"no tooltip with {expected!r}")
