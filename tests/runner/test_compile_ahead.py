"""With real processes, and a kernel that only says that it compiles."""

from itertools import groupby

import pytest

from kernelgate.records import requests
from kernelgate.runner import compile_ahead
from kernelgate.runner.measuring import measure_alone
from kernelgate.runner.worker.process import Worker

CASES = """
import atexit, functools, os, pathlib, torch, triton
from kernelgate.measure import Case

HERE = pathlib.Path(__file__).parent

def note(event):
    with (HERE / "log").open("a") as log:
        print(os.getpid(), event, file=log)

def kernel(number, x):
    is_helper = "TORCHINDUCTOR_COMPILE_THREADS" in os.environ
    if is_helper and number == 3:
        os._exit(1)
    if not (cached := HERE / f"compiled-{number}").exists():
        cached.touch()
        triton.knobs.compilation.listener(cache_hit=False)
        note(f"compiles-{number}")
    note("calls")
    return x + 1

atexit.register(note, "ends")
CASES = [
    Case(
        id=f"case-{number}",
        arguments=lambda make: (make.normal((8,), torch.float32),),
        kernel=functools.partial(kernel, number),
        interpretable=True,
    )
    for number in range(8)
]
"""


@pytest.fixture(scope="module")
def runs(tmp_path_factory):
    """With a cold cache and then a warm one: the outcomes, and each process's events in order."""
    folder, found = tmp_path_factory.mktemp("cases"), []
    (folder / "cases.py").write_text(CASES)
    with pytest.MonkeyPatch.context() as patch:
        patch.setattr(compile_ahead, "_PATIENCE_SECONDS", 0)
        patch.setattr(Worker, "room_for_helpers", lambda worker, entries: 2)
        patch.delenv("TORCHINDUCTOR_COMPILE_THREADS", raising=False)
        for _ in range(2):
            with Worker(600, variables={"CUDA_VISIBLE_DEVICES": ""}) as worker:
                entries = worker.list_cases(folder / "cases.py")
                measured = list(measure_alone(worker, entries, requests.WITHOUT_PEERS, ""))
            log = [line.split() for line in (folder / "log").read_text().splitlines()]
            (folder / "log").unlink()
            events = [("worker" if pid == log[0][0] else "helper", event) for pid, event in log]
            found.append(({one.result.outcome for one in measured}, events))
    return found


def test_helpers_compile_what_comes_after_the_first_slow_case(runs):
    compiled = {event for who, event in runs[0][1] if who == "helper" and "compiles" in event}
    assert compiled == {f"compiles-{number}" for number in (1, 2, 4, 5, 6, 7)}


def test_nothing_is_measured_until_the_helpers_have_ended(runs):
    assert [who for who, _ in groupby(who for who, _ in runs[0][1])] == [
        "worker",
        "helper",
        "worker",
    ]


def test_a_case_that_kills_its_helper_is_compiled_when_it_is_measured(runs):
    outcomes, events = runs[0]
    assert (outcomes, ("worker", "compiles-3") in events) == ({"ok"}, True)


def test_with_empty_caches_helpers_start_before_the_first_case(tmp_path, monkeypatch):
    monkeypatch.setattr(Worker, "found_caches_empty", lambda worker: True)
    monkeypatch.setattr(Worker, "room_for_helpers", lambda worker, entries: 2)
    (tmp_path / "cases.py").write_text(CASES)
    with Worker(600, variables={"CUDA_VISIBLE_DEVICES": ""}) as worker:
        entries = worker.list_cases(tmp_path / "cases.py")
        list(measure_alone(worker, entries, requests.CHECK_ALONE, ""))
    log = [line.split() for line in (tmp_path / "log").read_text().splitlines()]
    assert [pid for pid, event in log if event == "compiles-0"] != [log[-1][0]]


def test_warm_caches_start_no_helper(runs):
    assert {who for who, _ in runs[1][1]} == {"worker"}
