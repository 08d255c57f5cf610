"""What is chosen in the place of an autotuner, and by which clock."""

import math

import pytest
import torch
import triton
import triton.language as tl
from msgspec.structs import replace

from kernelgate.measure import environment
from kernelgate.measure.timing import tuners

DEVICE = environment.choose_device()
CONFIGURATIONS = [triton.Config({"BLOCK": one}) for one in (16, 32, 64)]


@triton.autotune(CONFIGURATIONS, ["n"], restore_value=["x"], cache_results=True)
@triton.jit
def increment(x, n, BLOCK: tl.constexpr):
    tl.static_assert(BLOCK != 16)
    index = tl.program_id(0) * BLOCK + tl.arange(0, BLOCK)
    tl.store(x + index, tl.load(x + index, index < n) + 1, index < n)


def chosen(earlier=(), size=64):
    x, own = torch.zeros(size, device=DEVICE), tuners.Tuners(DEVICE)
    increment.cache.clear()
    with own.installed(), own.following(earlier) as found:
        increment[lambda meta: (triton.cdiv(size, meta["BLOCK"]),)](x, size)
    assert x.tolist() == [1] * size
    return found[0]


def with_times(monkeypatch, *seconds):
    def clock(launches, device):
        for launch in list(launches.values())[1:]:
            launch()
        return dict(zip(launches, [math.inf, *seconds], strict=True))

    monkeypatch.setattr(tuners, "seconds_of", clock)


@pytest.mark.parametrize(("seconds", "block"), [(1.005, "BLOCK=32"), (1.05, "BLOCK=64")])
def test_after_an_edit_the_earlier_choice_stays_unless_another_is_faster(
    monkeypatch, seconds, block
):
    with_times(monkeypatch, 1, 2)
    first = chosen()
    with_times(monkeypatch, seconds, 1)
    assert chosen([replace(first, digest="before the edit")]).configuration.split()[0] == block


def test_a_choice_holds_for_its_own_key_alone(monkeypatch):
    with_times(monkeypatch, 1, 2)
    first = chosen()
    with_times(monkeypatch, 2, 1)
    assert (first.key, chosen([first])) == ("n=64 float32", first)
    assert chosen([first], size=128).configuration != first.configuration


def test_a_tuner_that_no_longer_restores_its_tensors_is_tried_again(monkeypatch):
    with_times(monkeypatch, 1, 2)
    first = chosen()
    monkeypatch.setattr(increment, "restore_value", [])
    assert tuners._digest_of(increment) != first.digest


@pytest.mark.gpu
@pytest.mark.alone
def test_the_clock_passes_over_what_does_not_compile_and_tells_slow_from_fast():
    assert not chosen().configuration.startswith("BLOCK=16 ")
    short, long = (torch.zeros(size, device=DEVICE) for size in (2**22, 2**23))
    times = tuners.seconds_of({"short": short.neg_, "long": long.neg_}, DEVICE)
    assert 1.3 < times["long"] / times["short"] < 2.5
