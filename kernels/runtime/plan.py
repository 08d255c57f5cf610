"""What a call would allocate and launch, noted down without launching it."""

import contextlib
from collections.abc import Iterator, Sequence
from contextvars import ContextVar
from typing import Any, NamedTuple

import torch
from torch import Tensor


class PlannedLaunch(NamedTuple):
    compiled: Any
    grid: tuple[int, ...]
    arguments: list[Any]  # in the kernel's order, constants included


class Allocation(NamedTuple):
    tensor: Tensor
    zeroed: bool


class Plan(NamedTuple):
    allocations: list[Allocation]
    launches: list[PlannedLaunch]


_plan: ContextVar[Plan | None] = ContextVar("plan", default=None)


def current_plan() -> Plan | None:
    return _plan.get()


@contextlib.contextmanager
def planning() -> Iterator[Plan]:
    plan = Plan([], [])
    token = _plan.set(plan)
    try:
        yield plan
    finally:
        _plan.reset(token)


def allocate(
    like: Tensor, shape: Sequence[int], dtype: torch.dtype | None = None, *, zeroed: bool = False
) -> Tensor:
    """A contiguous tensor on the device of `like`, by default in its dtype."""
    return _noted(like.new_empty(shape, dtype=dtype), zeroed)


def allocate_like(like: Tensor) -> Tensor:
    """A dense tensor whose dimensions lie in the same order."""
    return _noted(torch.empty_like(like), zeroed=False)


def _noted(tensor: Tensor, zeroed: bool) -> Tensor:
    if (plan := current_plan()) is not None:
        plan.allocations.append(Allocation(tensor, zeroed))
    elif zeroed:
        tensor.zero_()
    return tensor
