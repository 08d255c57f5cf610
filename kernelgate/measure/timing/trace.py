"""Device time from a profiler's trace, for calls that no graph can hold. See docs/measuring.md."""

import math
from collections.abc import Callable, Iterable, Sequence
from typing import Any, NamedTuple

import torch
import triton
import triton.language as tl
from torch.autograd.profiler import profile

from kernelgate.card_lock import Use
from kernelgate.errors import CannotJudge, NeedsFreshProcess
from kernelgate.measure.cases.arguments import Arguments
from kernelgate.measure.cases.calls import bind
from kernelgate.measure.environment import cache_bytes
from kernelgate.measure.timing import turns
from kernelgate.measure.timing.graph import Effort, Inspect, paced, paced_rounds

_L2_MULTIPLE = 4
_has_traced = False


class Activity(NamedTuple):
    """A kernel, a copy or a fill on the device."""

    start_ns: int
    end_ns: int
    name: str


@triton.jit
def kernelgate_mark(flag):
    """Stands before and after each call in the trace. Host and device share no exact clock."""
    tl.store(flag, 0)


def trace_calls(
    function: Callable[..., Any], arguments: Arguments, effort: Effort, inspect: Inspect | None
) -> list[list[Activity]]:
    """What the device did in each of some paced calls, each of which finds L2 flushed."""
    global _has_traced
    l2_bytes = cache_bytes(torch.device("cuda", torch.cuda.current_device()))
    ballast = torch.zeros(_L2_MULTIPLE * l2_bytes // 4, dtype=torch.float32, device="cuda")
    results: list[Any] = []

    def marked_call() -> None:
        results.clear()
        call = bind(function, arguments)
        ballast.sum()  # by reading, since the call would pay for writing dirty lines back
        _mark(ballast)
        results.append(call())
        _mark(ballast)

    marked_call()  # which may compile
    _has_traced = True
    with (
        turns.using(Use.ALONE),
        profile(use_device="cuda", use_cpu=False, use_kineto=True) as profiler,
    ):
        paced(marked_call)
        rounds = len(paced_rounds(marked_call, effort))
        if inspect:
            inspect(marked_call, [arguments], results)
    return between_marks(_activities(profiler), 1 + rounds)[1:]


def require_untraced_process() -> None:
    """The profiler stays attached, and adds 0.3 µs to each launch in a graph (H100, driver 580)."""
    if _has_traced:
        raise NeedsFreshProcess("a graph cannot be timed in a process that has been traced")


def between_marks(activities: Iterable[Activity], count: int) -> list[list[Activity]]:
    """Split out the activities of each of the first `count` calls."""
    spans: list[list[Activity]] = [[]]
    for activity in sorted(activities):
        if activity.name == kernelgate_mark.fn.__name__:
            spans.append([])
        else:
            spans[-1].append(activity)
    if len(spans) % 2 == 0 or len(spans) < 2 * count:
        raise CannotJudge(
            "torch.profiler's trace lacks some of the GPU's work, so tests, scripts and calls that "
            "wait for the GPU cannot be timed. Is another profiler running, or is CUPTI "
            "missing?"
        )
    return spans[1 : 2 * count : 2]


def busy_seconds(activities: Sequence[Activity]) -> float:
    """Where several overlap, that time counts once. They must be in order."""
    total, reached = 0.0, -math.inf
    for start, end, _ in activities:
        total += max(end - max(start, reached), 0)
        reached = max(reached, end)
    return total / 1e9


def _mark(flag: torch.Tensor) -> None:
    torch.cuda.synchronize()  # with every stream
    kernelgate_mark[(1,)](flag)
    torch.cuda.synchronize()


def _activities(profiler: Any) -> list[Activity]:
    return [
        Activity(event.start_ns(), event.end_ns(), event.name())
        for event in profiler.kineto_results.events()
        if event.device_type().name == "CUDA" and not event.is_user_annotation()
    ]
