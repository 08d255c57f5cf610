"""The three ways to time a call on a GPU, behind one interface, and which suits a call."""

import secrets
import time
from collections.abc import Callable
from dataclasses import dataclass
from typing import Any

import torch
from msgspec.structs import replace

from kernelgate.measure.cases.arguments import Arguments, make_arguments
from kernelgate.measure.cases.calls import bind
from kernelgate.measure.cases.case import Case
from kernelgate.measure.cases.tensors import repeating_factories
from kernelgate.measure.environment import cache_bytes
from kernelgate.measure.timing.graph import (
    BRIEF,
    FULL,
    Inspect,
    Placements,
    allocate,
    device_times,
    plan_rotation,
    summarise,
)
from kernelgate.measure.timing.trace import busy_seconds, trace_calls
from kernelgate.records.methods import PACED, TRACED
from kernelgate.records.schema import Rotation, Timing

_SPIN_CYCLES_PER_SECOND = 3e9  # more than any card's clock, so a spin lasts at least as meant
_PROBES = 3
_MOST_SPACER_BYTES = 2**29


@dataclass(frozen=True)
class Stopwatch:
    method: str
    rotation: Rotation
    is_brief: bool = False

    @classmethod
    def of(
        cls, method: str, bytes_moved: int, device: torch.device, is_brief: bool = False
    ) -> "Stopwatch":
        if method == TRACED:
            return cls(method, Rotation(sets=1, calls=1, warm=False), is_brief)
        rotation = plan_rotation(bytes_moved, cache_bytes(device))
        calls = rotation.sets if method == PACED else rotation.calls
        placements = 1 if is_brief else rotation.placements
        return cls(method, replace(rotation, calls=calls, placements=placements), is_brief)

    def place(self, case: Case, device: torch.device) -> Placements:
        torch.cuda.empty_cache()  # what checking and earlier cases left
        factories = repeating_factories(device)
        return allocate(lambda: make_arguments(case, next(factories)), self.rotation)

    def samples(
        self, function: Callable[..., Any], placements: Placements, inspect: Inspect | None = None
    ) -> list[float]:
        """Seconds per call."""
        effort = BRIEF if self.is_brief else FULL
        if self.method == TRACED:
            return list(map(busy_seconds, trace_calls(function, placements[0][0], effort, inspect)))
        calls = self.rotation.calls
        return device_times(function, placements, calls, inspect, effort, self.method == PACED)

    def samples_elsewhere(
        self, function: Callable[..., Any], case: Case, device: torch.device
    ) -> list[float]:
        """Time on other pages of memory. Those that a process keeps getting can be worth 0.3%."""
        torch.cuda.empty_cache()
        spacer = torch.empty(
            secrets.randbelow(_MOST_SPACER_BYTES), dtype=torch.uint8, device=device
        )
        samples = self.samples(function, self.place(case, device))
        del spacer
        torch.cuda.empty_cache()  # so that the other side draws from the same pages
        return samples

    def time(self, function: Callable[..., Any], placements: Placements) -> Timing:
        return summarise(self.samples(function, placements))


def waits_for_device(function: Callable[..., Any], arguments: Arguments) -> bool:
    """Whether a call never returns while earlier work is still running.

    Trying to capture it would tell too, but a failed capture leaves the process unusable.
    """
    spin_seconds = 0.001
    bind(function, arguments)()  # which may compile
    for _ in range(_PROBES):
        torch.cuda.synchronize()
        start, spun = time.perf_counter(), torch.cuda.Event()
        torch.cuda._sleep(int(spin_seconds * _SPIN_CYCLES_PER_SECOND))
        spun.record()
        bind(function, arguments)()
        if not spun.query():
            return False
        spin_seconds = 2 * (time.perf_counter() - start)  # the host may only have been slow
    return True
