from datetime import timedelta
from itertools import count

import pytest

from kernelgate.records.store import Store
from tests.support import START, run


@pytest.fixture
def store(tmp_path, monkeypatch):
    (tmp_path / "pyproject.toml").touch()
    (tmp_path / "baselines").mkdir()
    monkeypatch.chdir(tmp_path)
    return Store(tmp_path / "baselines")


@pytest.fixture
def measure(store):
    """Leave a run where `bench` would."""
    minutes = count()

    def add(*cases, **changes):
        made = run(*cases, measured_at=START + timedelta(minutes=next(minutes)), **changes)
        return str(Store(store.root.parent / ".kernelgate").add_run(made))

    return add
