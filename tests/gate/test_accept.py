"""What `accept` rewrites, and that no mishap while it does can cost the store."""

import difflib
import shutil
import subprocess
import sys

import pytest
from msgspec.structs import replace

from kernelgate.cli import main
from kernelgate.records.files import read_document
from kernelgate.records.history import read_history
from kernelgate.records.schema import Selection
from tests.support import H100, ROOT, bare_environment, clocks, precision, python, result, run

ACCEPT = ["accept", "--reason=Why"]


def times(store):
    return {case.id: case.time.median_us for case in store.read_baseline(H100).cases}


def test_only_what_changed_is_taken_so_creep_still_adds_up(store, measure, capsys):
    main([*ACCEPT, measure(result("a"), result("b"), result("c"), result("d"))])
    other_bits = {"outputs": {"out": precision(digest="other")}}
    moved = result("b", 19.0), result("c", 20.1, **other_bits), result("d", 20.1, work_digest="new")
    assert main([*ACCEPT, measure(result("a", 20.3), *moved)]) == 0
    assert times(store) == {"a": 20, "b": 19, "c": 20.1, "d": 20.1}
    assert store.read_baseline(H100).acceptances[-1].cases == ["b", "c", "d"]

    before = store.baseline_path(H100).read_bytes()
    assert main([*ACCEPT, measure(result("a", 20.2), *moved)]) == 0
    assert ("Nothing changed" in capsys.readouterr().out, len(store.run_paths())) == (True, 3)
    assert store.baseline_path(H100).read_bytes() == before
    assert main(["gate", measure(result("a", 20.6), *moved)]) == 1


def test_single_cases_can_be_taken_or_dropped_whatever_the_others_do(store, measure, capsys):
    main([*ACCEPT, measure(*map(result, ["a[1]", "a[2]", "b", "wrong", "gone"]))])
    now = result("a[1]", 20.1), result("a[2]", 25.0), result("b", 25.0)
    measure(*now, result("wrong", outcome="wrong"))
    assert main([*ACCEPT, "--case=a[*]", "--case=gone"]) == 0
    assert times(store) == {"a[1]": 20.1, "a[2]": 25, "b": 20, "wrong": 20}
    assert (main([*ACCEPT, "--case=wrong"]), main([*ACCEPT, "--case=typo"])) == (2, 2)
    assert "'typo' matches no case" in capsys.readouterr().err


@pytest.mark.parametrize(
    ("slowed", "cause"),
    [
        (result("a", 24.0, 19.2), "a plain copy slowed too"),
        (result("a", 24.0, 16.0, clocks=clocks(1200, 0x8)), "the card is throttled"),
        (result("a", 24.0, 16.0), None),
    ],
)
def test_a_time_that_is_the_cards_doing_is_taken_with_a_warning(
    store, measure, capsys, slowed, cause
):
    main([*ACCEPT, measure(result("a", 20.0, 16.0, clocks=clocks()))])
    assert main([*ACCEPT, measure(slowed)]) == 0
    assert times(store) == {"a": 24}
    _, _, warning = capsys.readouterr().out.partition("Warning")
    assert (cause in warning and "a: 20.00 → 24.00 µs" in warning) if cause else not warning


def test_the_diff_of_an_older_baseline_has_only_the_accepted_case(store, measure):
    old = read_document(source := ROOT / "tests/records/format_1/baseline.json")
    path = store.baseline_path(old.device)
    path.parent.mkdir(parents=True)
    shutil.copy(source, path)
    added = replace(old.cases[0], id="added")
    selection = Selection(path="cases", keyword="added")
    assert (
        main([*ACCEPT, measure(added, device=old.device, method=old.method, selection=selection)])
        == 0
    )
    diff = difflib.ndiff(source.read_text().splitlines(), path.read_text().splitlines())
    assert [line for line in diff if line.startswith("-")] == []
    assert read_document(path).cases == [added, *old.cases]


def test_a_refusal_creates_no_store(store, measure):
    store.root.rmdir()
    assert main([*ACCEPT, measure(result(outcome="wrong"))]) == 2
    assert not store.root.exists()


KILL = """
import os, signal
fsync, calls = os.fsync, iter(range(9))
os.fsync = lambda file: os.kill(os.getpid(), signal.SIGKILL) if next(calls) == {} else fsync(file)
"""
FULL_DISK = "import resource; resource.setrlimit(resource.RLIMIT_FSIZE, (500, 500))"


@pytest.mark.parametrize(
    ("mishap", "code"),
    [(KILL.format(0), -9), (KILL.format(1), -9), (FULL_DISK, 2)],
    ids=["kill-in-the-run", "kill-in-the-baseline", "full-disk"],
)
def test_a_mishap_during_a_write_leaves_the_store_valid(mishap, code, store, measure, tmp_path):
    main([*ACCEPT, measure(result())])
    measure(result(us=25.0))
    script = f"from kernelgate.cli import main\n{mishap}\nraise SystemExit(main({ACCEPT}))"
    assert python("-c", script, cwd=tmp_path).returncode == code
    assert (times(store), read_history(store).problems) == ({"norm": 20}, [])
    assert (main(ACCEPT), times(store)) == (0, {"norm": 25})


SLOW_ACCEPT = """
import os, sys, time
from kernelgate.cli import main
os.fsync = lambda file: time.sleep(0.4)
sys.exit(main(sys.argv[1:]))
"""


def test_accepts_at_once_all_arrive(store, measure):
    paths = [measure(result(name), selection=Selection(path="", keyword=name)) for name in "abc"]
    commands = [[sys.executable, "-c", SLOW_ACCEPT, *ACCEPT, path] for path in paths]
    processes = [subprocess.Popen(command, env=bare_environment()) for command in commands]
    assert [process.wait() for process in processes] == [0, 0, 0]
    assert (list(times(store)), len(store.run_paths())) == (["a", "b", "c"], 3)


@pytest.mark.parametrize("content", ["", '{"kind": "ru', '{"kind": "run", "format": 2}'])
def test_a_damaged_or_newer_run_in_the_store_is_named_and_kept(content, store, tmp_path, capsys):
    source = type(store)(tmp_path / "elsewhere").add_run(made := run(result()))
    store.add_run(made).write_text(content)
    commands = [[*ACCEPT, str(source)], ["import", str(source)], ["changes"]]
    assert [main(command) for command in commands] == [2, 2, 2]
    assert capsys.readouterr().err.count(str(store.run_path(made))) == 3
    assert (store.run_path(made).read_text(), store.read_baseline(H100)) == (content, None)
