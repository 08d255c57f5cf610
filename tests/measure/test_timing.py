import statistics
import time

import pytest
import torch

from kernelgate.measure.timing.compiled_peer import compiled_peer
from kernelgate.measure.timing.graph import allocate, device_times, plan_rotation, summarise
from kernelgate.measure.timing.methods import Stopwatch
from kernelgate.measure.timing.peers import copy_floor, fastest_back_end, triton_copy
from kernelgate.records.methods import REPLAYED
from tests.support import python

L2 = 50 * 2**20
STOPWATCH = Stopwatch(REPLAYED, plan_rotation(10**9, L2))


@pytest.mark.parametrize(
    ("bytes_moved", "sets", "calls", "warm"),
    [
        (10_000, 64, 64, True),
        (600_000, 64, 64, True),
        (8_700_000, 49, 49, False),
        (33_800_000, 13, 26, False),
        (1_000_000_000, 4, 16, False),
    ],
)
def test_sets_cover_eight_times_l2_within_limits(bytes_moved, sets, calls, warm):
    rotation = plan_rotation(bytes_moved, L2)
    assert (rotation.sets, rotation.calls, rotation.warm) == (sets, calls, warm)
    placements = allocate(dict, rotation)
    assert [len(placement) for placement in placements] == [sets] * (7 if warm else 1)


def test_a_summary_is_in_microseconds_and_ignores_an_outlier():
    timing = summarise([1e-6, 2e-6, 3e-6, 4e-6, 1.0])
    assert (timing.median_us, timing.iqr_us, timing.min_us, timing.rounds) == (3, 2, 1, 5)


def test_the_triton_copy_copies(device):
    source = torch.arange(2064.0, device=device)
    target = torch.zeros(2080, device=device)
    triton_copy(target[:2064], source)
    assert torch.equal(target, torch.cat([source, source.new_zeros(16)]))


def double(x):
    return x * 2 + torch.compiler.is_compiling()


def test_the_compiled_peer_is_still_compiled_after_eight_shapes(device):
    # Inductor needs a C++ compiler on the CPU, and the limit of eight is not Inductor's.
    backend = "inductor" if device.type == "cuda" else "eager"
    for size in range(2, 12):
        x = torch.zeros(size, device=device)
        assert compiled_peer(double, {"x": x}, backend)(x=x).tolist() == [1] * size


def test_a_peer_that_was_not_compiled_is_an_error(device):
    with torch._dynamo.config.patch(disable=True), pytest.raises(RuntimeError):
        compiled_peer(double, {"x": torch.zeros(2, device=device)}, "eager")


def median_us(function, sets, calls=16):
    return summarise(device_times(function, [sets], calls)).median_us


@pytest.mark.gpu
@pytest.mark.alone
def test_a_sleep_on_the_host_does_not_move_a_device_time(device, monkeypatch):
    sets = [{"x": torch.rand(2**22, device=device)} for _ in range(16)]
    replay = torch.cuda.CUDAGraph.replay

    def scale(x):
        x.mul_(1.0)

    def sleepy_scale(x):
        time.sleep(200e-6)
        scale(x)

    def sleepy_replay(graph):
        time.sleep(200e-6)
        replay(graph)
        time.sleep(200e-6)

    def ratio():
        awake = median_us(scale, sets)
        with monkeypatch.context() as patch:
            patch.setattr(torch.cuda.CUDAGraph, "replay", sleepy_replay)
            return median_us(sleepy_scale, sets) / awake

    # About one pair in ten has the driver in two states, which is 0.2 µs and so 2% here (H200).
    assert statistics.median(ratio() for _ in range(9)) == pytest.approx(1, rel=0.02)


FIRST_AND_LAST_OF_MANY_TIMINGS = """
import torch
from kernelgate.measure.timing.graph import device_times, summarise
sets = [{"input": torch.rand(4096, device="cuda"), "out": torch.empty(4096, device="cuda")}]
times = [summarise(device_times(torch.neg, [sets], 64)).median_us for _ in range(12)]
print(times[0], times[-1])
"""


@pytest.mark.gpu
@pytest.mark.alone
def test_the_first_timing_of_a_process_is_like_the_later_ones():
    first, last = map(float, python("-c", FIRST_AND_LAST_OF_MANY_TIMINGS).stdout.split())
    assert first == pytest.approx(last, rel=0.07)


@pytest.mark.gpu
@pytest.mark.alone
def test_a_timing_after_another_process_used_the_card_is_like_the_one_before(device):
    sets = [{"source": torch.ones(2**19, device=device)} for _ in range(64)]
    sets = [made | {"target": torch.empty_like(made["source"])} for made in sets]
    before = median_us(triton_copy, sets, 64)
    assert python("-c", "import torch; torch.ones(1, device='cuda').item()").returncode == 0
    assert median_us(triton_copy, sets, 64) == pytest.approx(before, rel=0.03)


@pytest.mark.gpu
def test_each_captured_call_gets_its_own_output(device):
    addresses = []

    def allocating(x):
        y = x + 1
        addresses.append(y.data_ptr())
        return y

    device_times(allocating, [[{"x": torch.zeros(1024, device=device)}]], 16)
    assert len(set(addresses[-16:])) == 16


@pytest.mark.gpu
@pytest.mark.alone
def test_the_copy_floor_is_in_proportion_to_the_bytes(device):
    small, large = (
        copy_floor(size, Stopwatch.of(REPLAYED, size, device), device).median_us
        for size in (200_000_000, 400_000_000)
    )
    assert large / small == pytest.approx(2, rel=0.1)


def refusing(x):
    raise NotImplementedError


@pytest.mark.gpu
@pytest.mark.alone
def test_the_fastest_back_end_that_runs_is_the_peer(device):
    back_ends = {"refusing": refusing, "twice": lambda x: x * 2 * 2, "once": lambda x: x * 4}
    placements = [[{"x": torch.ones(2**20, device=device)}]]
    name, timing = fastest_back_end("peer", back_ends, placements, STOPWATCH)
    assert name == "once"
    assert timing.median_us > 0


@pytest.mark.gpu
def test_a_back_end_that_fails_is_not_passed_over_and_nor_are_all(device):
    placements = [[{"x": torch.ones(4, device=device)}]]
    with pytest.raises(RuntimeError, match="invalid for input of size 4"):
        fastest_back_end("peer", {"broken": lambda x: x.view(3)}, placements, STOPWATCH)
    with pytest.raises(NotImplementedError, match=r"peer 'peer': none of \['refusing'\] can run"):
        fastest_back_end("peer", {"refusing": refusing}, placements, STOPWATCH)
