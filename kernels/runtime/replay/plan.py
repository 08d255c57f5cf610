"""What a call would allocate and launch, noted down without launching it."""

import contextlib
from collections.abc import Callable, Iterator, Sequence
from contextvars import ContextVar
from typing import Any, NamedTuple

import torch
from torch import Tensor

from .. import internals


class NotReplayable(RuntimeError):
    """A mistake in a public function: its replays would do something else than its first call."""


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


class _OnlyViews:
    """A replay does not run the function's body, so other work on tensors would be lost."""

    def __torch_dispatch__(self, operator: Any, types: Any, values: Any, named: Any = None) -> Any:
        if not operator.is_view:
            raise NotReplayable(
                f"it calls {operator}, which a replay would leave out. A public function may only "
                "take views, allocate() and launch()."
            )
        return operator(*values, **named or {})


_plan: ContextVar[Plan | None] = ContextVar("plan", default=None)


def current_plan() -> Plan | None:
    return _plan.get()


@contextlib.contextmanager
def planning() -> Iterator[Plan]:
    plan = Plan([], [])
    token = _plan.set(plan)
    try:
        with internals.dispatching_to(_OnlyViews()):
            yield plan
    finally:
        _plan.reset(token)


def allocate(
    like: Tensor, shape: Sequence[int], dtype: torch.dtype | None = None, *, zeroed: bool = False
) -> Tensor:
    """A contiguous tensor on the device of `like`, by default in its dtype."""
    return _noted(lambda: like.new_empty(shape, dtype=dtype), zeroed)


def allocate_like(like: Tensor) -> Tensor:
    """A dense tensor whose dimensions lie in the same order."""
    return _noted(lambda: torch.empty_like(like), zeroed=False)


def _noted(make: Callable[[], Tensor], zeroed: bool) -> Tensor:
    if (plan := current_plan()) is None:
        return make().zero_() if zeroed else make()
    with internals.outside_dispatch_modes():
        tensor = make()
    plan.allocations.append(Allocation(tensor, zeroed))
    return tensor
