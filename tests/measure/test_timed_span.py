"""What lies between a graph's two events, and what does not."""

from dataclasses import replace

import pytest
import torch
from msgspec import structs

from kernelgate.measure import Case
from kernelgate.measure.timing.costs import host_cost
from kernelgate.measure.timing.methods import Stopwatch
from kernelgate.measure.timing.peers import time_peers
from kernelgate.proof import faults
from kernelgate.records import requests
from kernelgate.records.methods import REPLAYED
from tests.measure.simulated_graphs import simulated_graphs
from tests.measure.support import CLOSE, expanded, result_of, results_of
from tests.measure.test_passes import PlainScale, Scale, of_modules, product

CPU = torch.device("cpu")
SQUARE = Case(
    id="square",
    arguments=lambda make: {"x": make.normal((8, 16), torch.float32)[:, ::2]},
    kernel=lambda x: x.mul_(x),
    reference=lambda x: x * x,
    outputs=CLOSE,
    overwrites=["x"],
)


@pytest.fixture
def simulated():
    with simulated_graphs():
        yield


def times(case, device=CPU):
    results = results_of(case, device, requests.WITHOUT_PEERS).values()
    assert [one.message for one in results if one.outcome != "ok"] == []
    return [one.time.median_us for one in results]


def test_an_overwritten_input_is_restored_outside_the_timed_span(simulated):
    layouts = set()

    def kernel(x):
        layouts.add(x.stride())
        return x.mul_(x)

    assert (times(replace(SQUARE, kernel=kernel)), layouts) == ([1], {(16, 2)})


@pytest.mark.parametrize("case", [product(), of_modules(Scale(), PlainScale())])
def test_the_backward_pass_is_timed_without_the_forward_pass(case, simulated):
    assert times(case) == [1, 4, 5]


def test_work_that_is_left_out_of_the_graph_is_found(simulated):
    for case in [SQUARE, *expanded(product())]:
        result = result_of(faults.idle_when_timed(case), CPU, requests.WITHOUT_PEERS)
        assert result.message.startswith("in the calls that were timed"), case.id


def in_steps(case):
    result = None
    for request in (
        requests.CHECK_ALONE,
        requests.GLANCE,
        requests.CLOSER_LOOK,
        requests.LONG_LOOK,
    ):
        result = result_of(case, CPU, request, result)
    return result


def test_the_steps_of_a_branchs_check_find_what_one_whole_measurement_does(simulated):
    assert in_steps(faults.idle_when_timed(SQUARE)).message.startswith("in the calls that were")
    stepwise, whole = (
        structs.replace(result, host_us=0, add_host_us=0)
        for result in (in_steps(SQUARE), result_of(SQUARE, CPU, requests.WITHOUT_PEERS))
    )
    assert (stepwise, whole.outcome) == (whole, "ok")


def test_a_peer_that_fails_leaves_a_note_and_the_others_their_times(simulated, monkeypatch):
    def broken(x):
        raise ImportError("no such library\nand more")

    def refusing(x):
        raise NotImplementedError

    monkeypatch.setattr(torch, "compile", lambda function, **_: function)
    peers = {"broken": broken, "none": {"a": refusing}, "twice": lambda x: x * x * 1}
    found = time_peers(replace(SQUARE, peers=peers), Stopwatch.of(REPLAYED, 512, CPU), CPU)
    assert {name: one.median_us for name, one in found.times.items()} == {"eager": 1, "twice": 2}
    assert list(found.notes) == ["compile", "broken", "none"]
    assert found.notes["broken"] == "ImportError: no such library"


@pytest.mark.gpu
@pytest.mark.alone
def test_on_a_gpu_the_passes_add_up_and_a_result_is_the_peak_memory(device):
    def arguments(make):
        shapes = (4096, 4096), (4096,)
        return *(make.normal(one, torch.float32).requires_grad_() for one in shapes), ""

    case = replace(product(), arguments=arguments)
    forward, backward, both = results_of(case, device, requests.WITHOUT_PEERS).values()
    assert [one.message for one in (forward, backward, both)] == [""] * 3
    total = forward.time.median_us + backward.time.median_us
    assert both.time.median_us == pytest.approx(total, rel=0.15)
    assert forward.peak_bytes == 4 * 4096**2


def test_host_cost_is_measured_in_the_calling_thread(simulated):
    seen = set()
    host_cost(lambda: seen.add(torch.autograd.is_multithreading_enabled()), {}, CPU)
    assert (seen, torch.autograd.is_multithreading_enabled()) == ({False}, True)
