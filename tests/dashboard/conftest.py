import sys
from urllib.parse import urlsplit

import pytest

from kernelgate.records.store import Store
from tests.dashboard.chromium import chromium, open_tab


@pytest.fixture
def store(tmp_path, monkeypatch):
    """The store of an empty project, which is the current one."""
    pytest.importorskip("streamlit", reason="the dashboard needs Streamlit")
    # Each test app would search all installed packages, which takes longer than its page.
    monkeypatch.setattr("streamlit.components.v2.manifest_scanner.scan_component_manifests", list)
    (tmp_path / "pyproject.toml").touch()
    (tmp_path / "baselines").mkdir()
    monkeypatch.chdir(tmp_path)
    monkeypatch.setattr(sys, "argv", ["app.py"])
    return Store(tmp_path / "baselines")


@pytest.fixture
def local(store):
    return Store(store.root.parent / ".kernelgate")


@pytest.fixture(scope="module")
def browser():
    with chromium() as started:
        yield started


@pytest.fixture
def tab(browser):
    """One in which nothing may go wrong, and from which nothing may leave this machine."""
    with open_tab(browser) as opened:
        errors, hosts = [], set()
        opened.on("pageerror", errors.append)
        opened.on("request", lambda request: hosts.add(urlsplit(request.url).hostname))
        yield opened
        assert opened.get_by_test_id("stException").count() == 0
    assert (errors, hosts - {None}) == ([], {"localhost"})
