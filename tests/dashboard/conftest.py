import sys

import pytest

from kernelgate.records.store import Store


@pytest.fixture
def store(tmp_path, monkeypatch):
    """The store of an empty project, which is the current one."""
    pytest.importorskip("streamlit", reason="the dashboard needs Streamlit")
    (tmp_path / "pyproject.toml").touch()
    (tmp_path / "baselines").mkdir()
    monkeypatch.chdir(tmp_path)
    monkeypatch.setattr(sys, "argv", ["app.py"])
    return Store(tmp_path / "baselines")


@pytest.fixture
def local(store):
    return Store(store.root.parent / ".kernelgate")
