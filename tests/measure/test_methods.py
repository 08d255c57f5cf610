"""Which method times a case, and what a trace makes of a call."""

from dataclasses import replace
from pathlib import Path
from unittest.mock import patch

import pytest
import torch

from kernelgate.errors import CannotJudge
from kernelgate.gate.figures import figures_of
from kernelgate.measure import Case
from kernelgate.measure.timing import graph, steps
from kernelgate.measure.timing.trace import Activity, between_marks, busy_seconds
from kernelgate.measure.trial import measure
from kernelgate.records import requests
from kernelgate.records.messages import Entry
from kernelgate.records.methods import PACED, REPLAYED, TRACED
from kernelgate.records.schema import Device
from kernelgate.runner.worker.process import Worker
from tests.measure.simulated_graphs import simulated_graphs
from tests.measure.support import CLOSE

MARK = "kernelgate_mark"


def timed(case, device, kept=""):
    entry = Entry(case.id, Path(), "", 0, (), True, method=kept)
    return measure(case, entry, device, requests.WITHOUT_PEERS).result


def negating(size, kernel=torch.neg):
    return Case(
        id="negate",
        arguments=lambda make: (make.normal((size,), torch.float32),),
        kernel=kernel,
        reference=torch.neg,
        outputs=CLOSE,
    )


def repeated(operations):
    def kernel(x):
        for _ in range(operations):
            x = -x
        return x

    return kernel


def test_overlapping_work_counts_once_and_gaps_not_at_all():
    activities = [
        Activity(0, 10, "a"),
        Activity(2, 5, "b"),
        Activity(8, 14, "c"),
        Activity(90, 91, "d"),
    ]
    assert busy_seconds(activities) == 15e-9


def test_only_what_lies_between_two_marks_is_the_call():
    names = ["flush", MARK, "a", "b", MARK, "flush", MARK, MARK, "check", MARK, "c", MARK]
    trace = [Activity(place, place + 1, name) for place, name in enumerate(names)][::-1]
    assert [[one.name for one in span] for span in between_marks(trace, 2)] == [["a", "b"], []]
    for damaged in (trace[1:], []):
        with pytest.raises(CannotJudge, match="trace lacks"):
            between_marks(damaged, 2)


def test_paced_work_rests_nine_times_as_long(monkeypatch):
    clock, rests = iter([1.0, 1.5]), []
    monkeypatch.setattr(graph.time, "perf_counter", lambda: next(clock))
    monkeypatch.setattr(graph.time, "sleep", rests.append)
    assert (graph.paced(lambda: "result"), rests) == ("result", [4.5])


@pytest.mark.parametrize(
    ("operations", "kept", "method"),
    [(1, "", ""), (21, "", PACED), (21, REPLAYED, ""), (1, PACED, PACED), (21, "retired/1", PACED)],
)
def test_a_method_is_chosen_once_and_then_kept(operations, kept, method):
    case = replace(negating(8, repeated(operations)), flops=8_400_000)
    with simulated_graphs():
        result = timed(case, torch.device("cpu"), kept)
    assert (result.method, result.time.median_us) == (method, pytest.approx(operations))
    figures = figures_of(result, Device(arch="sm_90", name="Simulated"))
    assert figures.share_of_matmul_speed == pytest.approx(8.4 / operations / 800)
    assert figures.time_marks == ["paced"] * bool(method)


@pytest.mark.parametrize(
    ("operations", "share_of_matmul", "method"),
    [(21, 0.01, ""), (21, 0.25, ""), (21, 0.53, PACED), (11, 0.53, "")],
)
def test_a_call_near_copy_speed_is_paced_if_it_computes_much(operations, share_of_matmul, method):
    copy = graph.summarise([operations / 1.57e6] * 2)
    flops = round(share_of_matmul * 800e6 * operations)
    with simulated_graphs(), patch.object(steps, "copy_floor", return_value=copy):
        result = timed(replace(negating(8, repeated(operations)), flops=flops), torch.device("cpu"))
    assert (result.method, result.time.median_us) == (method, pytest.approx(operations))


AROUND_A_TRACE = """
import time, torch
from kernelgate.measure import Case, Tolerance
from kernelgate.proof.faults import idle_when_timed

def waiting(x):
    torch.cuda.synchronize()
    time.sleep(0.001)
    return -x

def case(name, size, kernel=torch.neg):
    arguments = lambda make: (make.normal((size,), torch.float32),)
    exact = Tolerance(rtol=0, atol=0)
    return Case(id=name, arguments=arguments, kernel=kernel, reference=torch.neg, outputs=exact)

CASES = [
    *(case("before", 4096), case("large", 2**25), case("waiting", 2**25, waiting)),
    *(idle_when_timed(case("idle", 4096, waiting)), case("after", 4096)),
]
"""


@pytest.mark.gpu
@pytest.mark.alone
def test_a_call_that_waits_is_traced_and_the_trace_slows_no_later_case(tmp_path):
    (tmp_path / "cases.py").write_text(AROUND_A_TRACE)
    with Worker(120) as worker:
        entries = worker.list_cases(tmp_path / "cases.py")
        results = [worker.measure(entry, requests.WITHOUT_PEERS).result for entry in entries]
    before, large, waiting, idle, after = results
    assert (large.method, waiting.method, waiting.host_us) == ("", TRACED, None)
    assert waiting.time.median_us == pytest.approx(large.time.median_us, rel=0.1)
    assert (waiting.work_digest, bool(waiting.native_digest)) == ("", True)
    assert idle.message.startswith("in the calls that were timed")
    assert after.time.median_us == pytest.approx(before.time.median_us, rel=0.07)


@pytest.mark.gpu
@pytest.mark.alone
def test_a_matmul_is_paced_and_as_fast_as_the_runs_own(device):
    case = Case(
        id="matmul",
        arguments=lambda make: [make.normal((4096, 4096), torch.bfloat16) for _ in range(2)],
        kernel=torch.matmul,
        flops=2 * 4096**3,
    )
    result = timed(case, device)
    assert (result.method, result.rotation.calls) == (PACED, result.rotation.sets)
    rate = case.flops / result.time.median_us / 1e6
    assert rate == pytest.approx(result.matmul_tflop_per_s, rel=0.05)
