"""The index may save time, and must never change what is read."""

import json

import pytest

from kernelgate.records import history
from kernelgate.records.files import read_run
from kernelgate.records.history import read_history
from kernelgate.records.store import Store
from kernelgate.records.stored_run import FileChanged
from tests.support import ROOT, commit, result, run


@pytest.fixture
def store(tmp_path):
    (tmp_path / "pyproject.toml").touch()
    made = Store(tmp_path / "baselines")
    for number in (1, 2):
        made.add_run(run(result("µ"), result("b", us=20.0 + number), commit=commit(number)))
    return made


@pytest.fixture
def decoded(monkeypatch):
    paths, real = [], history.read_outline
    monkeypatch.setattr(history, "read_outline", lambda *one: paths.append(one[0]) or real(*one))
    return paths


def times(store):
    return [one.case("b").time.median_us for one in read_history(store).runs]


def test_every_committed_run_reads_back_whole(tmp_path):
    store = Store(ROOT / "baselines")
    expected = {path.stem: read_run(path) for path in store.run_paths()}
    for _ in range(2):
        runs = read_history(store, project=tmp_path).runs
        assert {one.head.id: one.whole() for one in runs} == expected


def test_a_later_start_decodes_only_what_is_new_or_changed(store, decoded):
    assert (times(store), len(decoded)) == ([21, 22], 2)
    assert (times(store), len(decoded)) == ([21, 22], 2)
    first, second = store.run_paths()
    first.write_text(first.read_text().replace("21.0", "121.0"))
    second.unlink()
    added = store.add_run(run(result("b", us=23.0), commit=commit(3)))
    assert (times(store), decoded[2:]) == ([121, 23], [first, added])


@pytest.mark.parametrize(
    "rewrite",
    [
        lambda text: "\ufeff" + text.replace("\n", "\r\n"),
        lambda text: json.dumps(json.loads(text), sort_keys=True, separators=",:"),
    ],
    ids=["windows", "minified"],
)
def test_a_file_that_another_tool_wrote_out_again_reads_the_same(store, rewrite):
    expected = [one.whole() for one in read_history(store).runs]
    for path in store.run_paths():
        path.write_text(rewrite(path.read_text()))
    assert [one.whole() for one in read_history(store).runs] == expected


@pytest.mark.parametrize("damage", [lambda old: old[:-9], lambda old: old[:99] + b"?" + old[100:]])
def test_a_damaged_index_is_built_again(store, decoded, tmp_path, damage):
    times(store)
    (index,) = tmp_path.glob(".kernelgate/index-*")
    index.write_bytes(damage(index.read_bytes()))
    assert (times(store), times(store), len(decoded)) == ([21, 22], [21, 22], 4)


def test_a_project_that_cannot_be_written_to_still_opens(store, tmp_path):
    (tmp_path / ".kernelgate").touch()
    assert times(store) == [21, 22]


def test_a_case_is_never_read_from_a_file_that_changed_meanwhile(store):
    first, _ = read_history(store).runs
    path = store.run_paths()[0]
    path.write_text(" " + path.read_text())
    with pytest.raises(FileChanged, match=path.name):
        first.case("b")
