import json
import os

import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

from kernelgate.errors import CannotJudge
from kernelgate.records import files
from kernelgate.records.files import read_document, read_run, to_json, write_atomically
from kernelgate.records.history import read_history
from kernelgate.records.store import Store
from tests.support import H200, ROOT, START, commit, result, run

GOOD = to_json(run(result()))


@settings(derandomize=True, max_examples=50, deadline=None, database=None)
@given(text=st.text(), us=st.floats(0, 1e9))
def test_a_run_comes_back_as_it_was_stored(text, us, tmp_path_factory):
    stored = run(result(text, us, message=text), commit=commit(subject=text))
    assert read_run(Store(tmp_path_factory.mktemp("store")).add_run(stored)) == stored


@pytest.mark.parametrize(
    ("content", "cause"),
    [
        ("", "damaged"),
        (GOOD[:-40], "truncated"),
        ("[]", "Expected `object`"),
        ('{"benchmarks": []}', "missing required field `kind`"),
        ("<<<<<<< HEAD\n" + GOOD, "conflict markers, from line 1"),
        (GOOD.replace('"format": 1', '"format": 2'), "format 2.*Upgrade"),
        (GOOD.replace('"median_us": 20.0', '"median_us": NaN'), "malformed"),
        (GOOD.replace('"median_us": 20.0', '"median_us": -1'), r"cases\[0\].time.median_us"),
        (GOOD.replace('"sm_90"', '"../up"'), "device.arch"),
        (json.dumps(json.loads(GOOD) | {"cases": json.loads(GOOD)["cases"] * 2}), "appears twice"),
    ],
    ids=lambda value: value[:20],
)
def test_a_bad_file_is_named_with_the_cause(content, cause, tmp_path):
    path = tmp_path / "bad.json"
    path.write_text(content)
    with pytest.raises(CannotJudge, match=f"bad.json.*{cause}"):
        read_document(path)


def test_a_file_saved_on_windows_opens(tmp_path):
    path = tmp_path / "run.json"
    path.write_text(GOOD, encoding="utf-8-sig", newline="\r\n")
    assert to_json(read_run(path)) == GOOD


def test_a_file_past_the_limit_is_refused(tmp_path):
    path = tmp_path / "huge.json"
    path.touch()
    os.truncate(path, files.MAX_FILE_BYTES + 1)
    with pytest.raises(CannotJudge, match="limit of 64 MiB"):
        read_document(path)


def test_a_failed_write_leaves_the_old_file_and_nothing_else(tmp_path, monkeypatch):
    path = tmp_path / "baseline.json"
    path.write_text("old")

    def disk_full(descriptor):
        raise OSError(28, "No space left on device")

    monkeypatch.setattr(os, "fsync", disk_full)
    with pytest.raises(CannotJudge, match=r"baseline\.json: No space left"):
        write_atomically(path, "new")
    assert [(left.name, left.read_text()) for left in tmp_path.iterdir()] == [(path.name, "old")]


def test_cards_of_one_architecture_and_runs_of_one_moment_do_not_collide(tmp_path):
    paths = [Store(tmp_path).add_run(made) for made in (run(), run(), run(device=H200))]
    assert len(set(paths)) == 3
    assert [path.parent.relative_to(tmp_path).as_posix() for path in paths[1:]] == [
        "sm_90/nvidia-h100-80gb-hbm3/runs",
        "sm_90/nvidia-h200/runs",
    ]


def test_history_is_in_commit_order_and_survives_a_damaged_file(tmp_path):
    store, local = Store(tmp_path / "committed"), Store(tmp_path / "local")
    same_second = commit(3, date=commit(2).date)
    backfilled = run(commit=commit(1), measured_at=START.replace(year=2030))
    runs = [backfilled, run(commit=commit(2)), run(commit=same_second), run(commit=commit(4))]
    for made in runs[:3]:
        store.add_run(made)
    for made in runs[2:]:
        local.add_run(made)
    store.run_path(backfilled).with_name("broken.json").write_text("{")

    history = read_history(store, local)
    assert [one.whole() for one in history.runs] == runs
    assert [one.is_local for one in history.runs] == [False, False, False, True]
    assert ["broken.json" in why for why in history.damaged.values()] == [True]


def holds(read, stored):
    """Whether every stored value is still there. Fields added since may be there too."""
    if isinstance(stored, dict):
        return all(key in read and holds(read[key], value) for key, value in stored.items())
    if isinstance(stored, list):
        return len(read) == len(stored) and all(map(holds, read, stored))
    return read == stored


def test_every_committed_file_opens_whole():
    # Committed runs never change, but a baseline does, so each format keeps a copy of one.
    paths = [*ROOT.glob("baselines/**/*.json"), *ROOT.glob("tests/records/format_*/*.json")]
    assert len(paths) > 2
    for path in paths:
        assert holds(json.loads(to_json(read_document(path))), json.loads(path.read_bytes())), path
