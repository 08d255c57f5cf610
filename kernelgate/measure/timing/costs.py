"""What a call costs the host, and the memory that it takes."""

import functools
import time
from collections.abc import Callable
from itertools import pairwise
from typing import Any, NamedTuple

import torch

from kernelgate.measure.cases.arguments import Arguments
from kernelgate.measure.cases.calls import bind
from kernelgate.measure.timing.graph import summarise

_HOST_TURNS = 5
_HOST_CALLS_IN_TURN = 41  # few enough that the launch queue never fills


class HostCost(NamedTuple):
    us: float  # the median of a turn's calls
    add_us: float  # of `torch.add(out=)`, at that time


def host_times(function: Callable[..., Any], arguments: Arguments, rounds: int) -> list[float]:
    """Seconds until each call returns. On a GPU that is the cost of launching, not of running."""
    samples = []
    for _ in range(rounds):
        call = bind(function, arguments)
        start = time.perf_counter()
        call()
        samples.append(time.perf_counter() - start)
    return samples


def host_cost(function: Callable[..., Any], arguments: Arguments, device: torch.device) -> HostCost:
    """That of the quickest turn: other work can slow a host to half its pace for milliseconds."""
    first, second, out = torch.zeros(3, 1024, device=device)
    add = functools.partial(torch.add, first, second)

    def turn(called: Callable[..., Any], given: Arguments) -> float:
        torch.cuda.synchronize(device)
        return summarise(host_times(called, given, _HOST_CALLS_IN_TURN)).median_us

    own, added = [], [turn(add, {"out": out})]
    for _ in range(_HOST_TURNS):
        # In autograd's own thread, a backward pass cost three times as much on one host as on
        # another, whose `torch.add` was only 15% faster.
        with torch.autograd.set_multithreading_enabled(False):
            own.append(turn(function, arguments))
        added.append(turn(add, {"out": out}))
    # A slow spell may begin or end with a turn, so the slower of its neighbours is its yardstick.
    return min(map(HostCost, own, map(max, pairwise(added))))


def peak_bytes(function: Callable[..., Any], arguments: Arguments, on: torch.device) -> int | None:
    """The most that a call holds at once, beyond its arguments. `None` with another allocator."""
    call = bind(function, arguments)
    torch.cuda.reset_peak_memory_stats(on)
    # As requested, since the sizes of the blocks that it gets depend on what ran before.
    before = torch.cuda.memory_stats(on).get("requested_bytes.all.current")
    call()
    return torch.cuda.memory_stats(on)["requested_bytes.all.peak"] - before if before else None
