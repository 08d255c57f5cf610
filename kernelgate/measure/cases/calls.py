"""Calling a case's functions, with whatever must happen outside the timed span kept apart."""

import functools
from collections.abc import Callable, Iterator, Sequence
from contextlib import contextmanager
from dataclasses import dataclass, replace
from typing import Any, NamedTuple

import torch
from torch import Tensor

from kernelgate.measure.cases.arguments import (
    Arguments,
    as_arguments,
    is_named_by,
    seed_generators,
    with_tensors,
)
from kernelgate.measure.cases.case import Misdeclared

Function = Callable[..., Any]
Call = Callable[[], Any]


@dataclass(frozen=True)
class Staged:
    """`prepare(inner, arguments)` does what is not timed, and returns the call that is."""

    inner: Function
    prepare: Callable[[Function, Arguments], Call]

    def __call__(self, /, *positional: Any, **named: Any) -> Any:
        return bind(self, as_arguments(positional, named))()


class OnCopies(NamedTuple):
    """The result of a call that was given copies, and so wrote to those."""

    result: Any
    arguments: Arguments


def bind(function: Function, arguments: Arguments) -> Call:
    """A call to make once."""
    if isinstance(function, Staged):
        return function.prepare(function.inner, arguments)
    positional = [value for name, value in arguments.items() if name.isdigit()]
    named = {name: value for name, value in arguments.items() if not name.isdigit()}
    return functools.partial(function, *positional, **named)


def declared_as(function: Any) -> Function:
    """What the user wrote, under any wrappers of ours."""
    if isinstance(function, Staged):
        return declared_as(function.inner)
    return getattr(function, "kernelgate_declared", function)  # type: ignore[no-any-return]


def with_inner(function: Function, change: Callable[[Function], Function]) -> Function:
    if isinstance(function, Staged):
        return replace(function, inner=with_inner(function.inner, change))
    return change(function)


def restoring(function: Function, overwritten: Sequence[str | int]) -> Function:
    """Each call gets its own copies of those inputs."""

    def copy_of(name: str, tensor: Tensor) -> Tensor | None:
        if not is_named_by(overwritten, name):
            return None
        # With all of its storage, so that it keeps its strides and its alignment.
        size = tensor.untyped_storage().nbytes() // tensor.itemsize
        whole = tensor.detach().as_strided((size,), (1,), 0).clone()
        return whole.as_strided(tensor.shape, tensor.stride(), tensor.storage_offset()).detach()

    def prepare(inner: Function, arguments: Arguments) -> Call:
        copies = with_tensors(arguments, copy_of)
        call = bind(inner, copies)
        return lambda: OnCopies(call(), copies)

    return Staged(function, prepare) if overwritten else function


class Outcome(NamedTuple):
    result: Any
    is_random: bool  # it drew from PyTorch's generators


def call_seeded(role: str, function: Function, arguments: Arguments, on: torch.device) -> Outcome:
    """Every call draws the same random numbers, so that a kernel and its reference can agree."""
    seed_generators(on, 0)
    before = _generator_states(on)
    with explaining_misfits(role, arguments):
        result = bind(function, arguments)()
    if on.type == "cuda":
        torch.cuda.synchronize(on)  # so that a fault on the device is not laid at the next function
    return Outcome(result, not all(map(torch.equal, before, _generator_states(on))))


@contextmanager
def explaining_misfits(role: str, arguments: Arguments) -> Iterator[None]:
    """A function that cannot take the arguments is a mistake in the case, and not in the kernel."""
    try:
        yield
    except (TypeError, RuntimeError) as error:
        if not _is_from_the_signature(error):
            raise
        advice = "Give it the same parameters as `arguments` makes"
        if "0" not in arguments:
            advice += ", or make `arguments` return a tuple, to pass them by position"
        raise Misdeclared(
            f"the {role} cannot take the case's arguments: {error}. {advice}"
        ) from None


def _generator_states(device: torch.device) -> list[Tensor]:
    on_device = [torch.cuda.get_rng_state(device)] if device.type == "cuda" else []
    return [torch.get_rng_state(), *on_device]


def _is_from_the_signature(error: Exception) -> bool:
    """Whether the call failed before any of the function's own code had run."""
    trace, modules = error.__traceback__, []
    while trace:
        modules.append(trace.tb_frame.f_globals.get("__name__", ""))
        trace = trace.tb_next
    passing_on = "kernelgate.measure.", "torch.autograd.function", "torch.nn.modules.module"
    return "argument" in str(error) and all(name.startswith(passing_on) for name in modules)
